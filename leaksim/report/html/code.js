// Source beside disassembly. Only the rows near the chosen instruction are in the document.

const ROWS_AROUND = 150;

function placeOf(run, row) {
  const { address, file, line } = run.instructions[row];
  return file < 0 ? hex(address) : `${run.files[file].name}:${line}`;
}

function showCode(run, row, choose) {
  const chosen = run.instructions[row];
  const related = new Set(chosen.findings.flatMap((finding) => finding.sources));

  function line(rows, label, text, extra) {
    const found = rows.flatMap((each) => run.instructions[each].findings);
    const kind = (found.find((finding) => finding.standing === "new") ?? found[0])?.standing;
    const node = element("div.row", { kind }, element("span", {}, label), element("span", {}, text), extra);
    node.classList.toggle("chosen", rows.includes(row));
    node.classList.toggle("related", !kind && rows.some((each) => related.has(each)));
    if (rows.length) {
      node.dataset.row = found[0]?.row ?? rows[0];
      // Selecting text to copy it is no click.
      node.onclick = () => getSelection().isCollapsed && choose(Number(node.dataset.row));
    }
    return node;
  }

  function fill(pane, nodes) {
    pane.replaceChildren(...nodes);
    reveal(pane, pane.querySelector(".chosen"));
  }

  const gap = (text) => element("div.row.gap", {}, element("span", {}, "⋮"), text);

  function disassembly() {
    const first = Math.max(row - ROWS_AROUND, 0);
    return run.instructions.slice(first, row + ROWS_AROUND).flatMap(({ address, text, owner, findings }, n) => {
      const tags = element("span.tags", {}, findings.map((finding) => tag(finding.standing, nameOf(finding))));
      const node = line([first + n], hex(address), text, tags);
      const starts = !n || run.instructions[first + n - 1].owner !== owner;
      return starts ? [gap(run.functions[owner]), node] : [node];
    });
  }

  function source() {
    const file = run.files[chosen.file];
    if (!file) return [element("p.empty", {}, "The debug information gives this instruction no line.")];
    const near = file.lines.filter(([number]) => Math.abs(number - chosen.line) <= ROWS_AROUND);
    if (!near.length) return [element("p.empty", {}, "The source was not at hand when this page was written.")];
    return near.flatMap(([number, text], n) => {
      const node = line(file.rows.get(number) ?? [], String(number), text);
      return n && near[n - 1][0] !== number - 1 ? [gap(), node] : [node];
    });
  }

  byId("file").textContent = run.files[chosen.file]?.name ?? "";
  byId("function").textContent = run.functions[chosen.owner];
  fill(byId("source"), source());
  fill(byId("disassembly"), disassembly());
}
