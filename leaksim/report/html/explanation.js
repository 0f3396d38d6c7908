// What is wrong at the chosen instruction. The source line and the fix come first, so that both are in view.

const SHOWN_SOURCES = 6;

const labelled = (name, label, ...text) => element(name, {}, element("b", {}, `${label}: `), ...text);

/** An instruction's line, and its line in the body of a macro. */
function quote(run, row) {
  const { file, line, body } = run.instructions[row];
  const cells = (prefix, index, number) => {
    const text = run.files[index]?.texts.get(number)?.trim().replace(/\s+/g, " ");
    if (index < 0 || !(text || prefix)) return [];
    return [placeLabel(`${run.files[index].name}:${number}`, prefix), element("code", { title: text ?? "" }, text)];
  };
  const all = [...cells("", file, line), ...(body ? cells("in a macro at ", ...body) : [])];
  return all.length && element("div.quote", {}, all);
}

/** Leads to the instruction's last visit before a step, which is where a value would have come from. */
function visitLink(run, row, before) {
  const step = before > 0 ? run.steps.lastIndexOf(row, before - 1) : -1;
  return { run: run.key, at: hex(run.instructions[row].address), step: step < 0 ? undefined : step };
}

function instructionLink(run, row, before) {
  const { text, body } = run.instructions[row];
  const inside = body ? `, in a macro at ${run.files[body[0]].name}:${body[1]}` : "";
  return anchor("a.link", visitLink(run, row, before), element("code", {}, `${placeOf(run, row)}${inside} (${text})`));
}

function visitName(run, step) {
  const visits = visitsOf(run, run.steps[step]);
  const visit = visits.length > 1 ? ` (visit ${counted(visits.indexOf(step) + 1)} of ${counted(visits.length)})` : "";
  return `step ${counted(step)}${visit}`;
}

/** What the chart shows at the chosen step. */
function remark(run, { step, findings }, chart) {
  if (step === undefined) return findings.length ? "" : "No finding here.";
  const figures = `At ${[visitName(run, step), ...chart.describe(step).slice(1)].join(", ")}.`;
  const kind = chart.kindOf(step);
  if (kind === "doubt") {
    const cause = chart.order > 1 ? ", or it contains a leak of lower order" : "";
    return `${figures} This peak is no finding: fresh traces did not repeat it${cause}.`;
  }
  if (!findings.length) return `${figures} No finding here.`;
  if (kind !== "noise" && !isPeak(chart.series, step)) return `${figures} The leak is too faint for the chart's traces.`;
  return kind === "noise" && !isPeak(chart.overlay, step) ? `${figures} This visit is below the threshold.` : figures;
}

function causeArticle(run, cause, step) {
  const line = ([row, text, note]) => [
    anchor("a.link", visitLink(run, row, step + 1), originNode(run, row)),
    element("span", { title: run.instructions[row].text }, element("code", {}, text), note && element("b", {}, ` ← ${note}`)),
  ];
  const isCancellingShown = cause.cancelledAt === null || cause.slice.some(([row]) => row === cause.cancelledAt);
  return element(
    "article",
    { id: "cause" },
    element("h3.headline", {}, `${cause.number}. ${cause.summary}`),
    quote(run, cause.row) || element("div.quote", {}, placeNode(run, cause.row), element("code", {}, run.instructions[cause.row].text)),
    cause.fix && labelled("p.fix", "Fix", cause.fix),
    cause.slice.length && element("div.slice", {}, cause.slice.map(line)),
    !isCancellingShown && element("p", {}, "The last mask cancels at ", instructionLink(run, cause.cancelledAt, step + 1)),
    element("p.named", {}, cause.named.map(([label, names]) => labelled("span", label, names))),
    cause.notes.map((sentence) => element("p.dim", {}, sentence)),
    cause.isWaivable && element("p.dim", {}, "A waiver names it as ", element("code", {}, `cause = ${JSON.stringify(cause.id)}`)),
  );
}

function instructionArticle(run, chosen, chart) {
  const { address, text, owner, feeds, proof } = run.instructions[chosen.row];
  const quoted = quote(run, chosen.row);
  const where = new Set([!quoted && placeOf(run, chosen.row), run.functions[owner], hex(address)]);
  const fed = chosen.findings.length ? [] : feeds.slice(0, SHOWN_SOURCES);
  const leak = (finding) =>
    anchor("a.link", within(run, { finding: finding.id }), element("code", {}, placeOf(run, finding.row)), ` (${nameOf(finding)})`);
  return element(
    "article",
    {},
    element("div.head", {}, element("h3", {}, text), element("span.name", {}, [...where].filter(Boolean).join(" · "))),
    !chosen.cause && quoted,
    element("p.dim.remark", {}, remark(run, chosen, chart)),
    !chosen.findings.length && proof.map(([why, components]) => labelled("p.proof", `${components}${run.order > 1 ? " at order 1" : ""}${run.board ? " in the model" : ""}`, why)),
    fed.map((finding) => element("p", {}, "Its value takes part in the leak at ", leak(finding))),
  );
}

function counterexample({ text, inputs }) {
  const values = inputs.map(([name, first, second]) => [name, first === second ? [`${first} in both`] : [first, second]]);
  return element("details.counterexample", {}, labelled("summary", "Counterexample", text), facts(values));
}

function findingArticle(run, finding, { step, cause }) {
  const { valuesAt, strongestAt, group } = finding;
  const stepLink = (each) => anchor("a.link", within(run, { finding: finding.id, step: each }), visitName(run, each));
  const isElsewhere = valuesAt !== null && valuesAt !== step;
  const isUnplaced = finding.isExplained && valuesAt === null && visitsOf(run, finding.seenAt).length > 1;
  const sources = finding.sources.map((row, n) => {
    const lead = n && finding.isExplained && finding.order === 1 ? "at other times from" : finding.relation;
    return element("p", {}, `${lead} `, row === finding.row ? "this same instruction" : instructionLink(run, row, valuesAt ?? step));
  });
  const others = sources.splice(SHOWN_SOURCES);
  return element(
    "article",
    {},
    element("div.head", {}, tagsOf(finding), finding.secrets && `${finding.standing === "declassified" ? "depends on" : "leaks"} ${finding.secrets}`, element("span.dim", {}, finding.about)),
    element(
      "p",
      {},
      isElsewhere && element("span.visit", {}, "At another visit, ", stepLink(valuesAt), ": "),
      isUnplaced && element("span.visit", {}, "At one of its visits: "),
      element("span.headline", {}, finding.headline),
    ),
    finding.fix && finding.fix !== cause?.fix && labelled("p.fix", "Fix", finding.fix),
    finding.grounds && labelled("p", `On the ${run.board.label}`, finding.grounds),
    finding.rivals.map((row) => element("p", {}, "or at ", instructionLink(run, row))),
    finding.waiver && labelled("p", "Waived", finding.waiver),
    sources,
    others.length && element("details", {}, element("summary", {}, `${others.length} more`), others),
    group.number && group !== cause && element("p", {}, anchor("a.link", within(run, { cause: group.id }), `Cause ${group.number}`), `: ${group.summary}`),
    finding.counterexample && counterexample(finding.counterexample),
    finding.details.map((sentence) => element("p.dim", {}, sentence)),
    strongestAt !== null && strongestAt !== step && element("p.dim", {}, "It is strongest at ", stepLink(strongestAt), "."),
  );
}

function showExplanation(run, chosen, chart) {
  const pane = byId("explanation");
  const hadFocus = pane.contains(document.activeElement);
  const articles = [
    chosen.isLost && element("p.notice", { kind: "warning" }, "This report does not have what the link names."),
    chosen.cause && causeArticle(run, chosen.cause, chosen.step),
    chosen.row !== undefined && instructionArticle(run, chosen, chart),
    ...chosen.findings.map((finding) => findingArticle(run, finding, chosen)),
  ];
  pane.replaceChildren(...articles.filter(Boolean));
  pane.scrollTop = 0;
  if (hadFocus) pane.focus({ preventScroll: true });
}
