# Add to .gitlab-ci.yml. It expects leaksim as a submodule in tools/leaksim.
leaksim:
  # Building leaksim needs Rust.
  image: rust:1-bookworm
  variables:
    GIT_SUBMODULE_STRATEGY: normal
  before_script:
    - apt-get update && apt-get install -y --no-install-recommends python3-venv
    - python3 -m venv /opt/leaksim
    - /opt/leaksim/bin/pip install "./tools/leaksim[build]"
  script:
    - >-
      /opt/leaksim/bin/leaksim run leakage --baseline leakage/baseline.json
      --json leaksim.json --junit leaksim.xml --html leaksim.html
  artifacts:
    when: always
    paths: [leaksim.json, leaksim.html]
    reports:
      junit: leaksim.xml
