"""Places the top-level data folders inside the package, which pyproject.toml alone cannot express."""

from setuptools import find_namespace_packages, setup

BUNDLED = {f"leaksim.bundled.{folder}": folder for folder in ("firmware", "models", "scenarios")}

setup(
    packages=[*find_namespace_packages(include=["leaksim*"], exclude=["*__pycache__"]), *BUNDLED],
    package_dir=BUNDLED,
    package_data={"": ["**/*"]},
    exclude_package_data={"": ["*.pyc"]},
)
