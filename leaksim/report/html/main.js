// Shows one run at a time, and keeps the chart, the list and the code on the same instruction.

const runs = JSON.parse(byId("data").textContent);
const chart = new Chart((row, step) => choose(row, step));
let current;

/** Unpacks a run, and links its instructions, lines and findings. */
async function prepare(run) {
  run.instructions = run.instructions.map(([address, text, owner, file, line]) => (
    { address, text, owner, file, line, findings: [], seen: [], isNew: false }
  ));
  for (const file of run.files) file.rows = new Map();
  run.instructions.forEach(({ file, line }, row) => {
    const rows = run.files[file]?.rows;
    if (rows) (rows.get(line) ?? rows.set(line, []).get(line)).push(row);
  });
  for (const finding of run.findings) {
    run.instructions[finding.row].findings.push(finding);
    run.instructions[finding.seenAt].seen.push(finding);
    run.instructions[finding.seenAt].isNew ||= finding.standing === "new";
  }
  if (!run.timeline) return;
  run.steps = await unpack(run.timeline.rows, Uint32Array);
  for (const series of [...run.timeline.orders, run.timeline.overlay].filter(Boolean)) {
    series.values = await unpack(series.codes, Uint16Array);
  }
}

function choose(row, step, wanted) {
  const { findings: own, seen } = current.instructions[row];
  const findings = [...new Set([wanted, ...(step === undefined ? [] : seen), ...own])].filter(Boolean);
  const lead = step === undefined ? findings[0] : undefined;
  chart.mark(lead?.seenAt ?? row, step, lead?.order);
  const shown = findings[0]?.row ?? row;
  explain(current, shown, findings, remarkOn(findings), choose);
  markFindings(wanted ? [wanted] : findings);
  showCode(current, shown, choose);
}

function remarkOn(findings) {
  if (!chart.run || chart.chosen === undefined) return findings.length ? "" : "No finding here.";
  const figures = `At ${chart.describe(chart.chosen).join(", ")}.`;
  if (chart.kindOf(chart.chosen) !== "doubt") return findings.length ? figures : `${figures} No finding here.`;
  const cause = chart.order > 1 ? ", or it contains a leak of lower order" : "";
  return `${figures} This peak is no finding: fresh traces did not repeat it${cause}.`;
}

function summary(run) {
  const notice = (kind, message, places = []) =>
    element("p.notice", { kind }, element("b", {}, `${kind}: `), message, places.length && ` At ${places.join(", ")}.`);
  if (run.error !== undefined) return [notice(run.verdict, run.error)];
  const fact = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value));
  const outcome = run.outcome[0].toUpperCase() + run.outcome.slice(1);
  return [
    element("div", {}, element("h3", {}, outcome), element("dl", {}, run.facts.map(fact))),
    element("div", {}, element("h3", {}, "Limits"), element("ul", {}, run.limits.map((text) => element("li", {}, text)))),
    ...run.notices.map((each) => notice(...each)),
  ];
}

async function show(run) {
  current = run;
  runs.forEach((each, n) => (byId("runs").children[n].ariaPressed = String(each === run)));
  if (run.error === undefined) await (run.prepared ??= prepare(run));
  if (current !== run) return;
  byId("summary").replaceChildren(...summary(run));
  byId("leaks").hidden = byId("code").hidden = !run.instructions?.length;
  chart.show(run);
  if (run.instructions?.length) {
    showFindings(run, choose);
    if (run.findings.length) choose(run.findings[0].row, undefined, run.findings[0]);
    else choose(run.steps[0], 0);
  }
  document.body.dataset.shown = run.label;
}

byId("filter").oninput = () => showFindings(current, choose);
byId("runs").hidden = runs.length === 1;
byId("runs").append(
  ...runs.map((run) => element("button", { onclick: () => show(run) }, tag(run.verdict, run.verdict), run.label)),
);
const worstFirst = ["leaking", "could not run", "inconclusive", "clean"];
show(worstFirst.map((verdict) => runs.find((run) => run.verdict === verdict)).find(Boolean));
