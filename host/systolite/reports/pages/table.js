// Each table of figures sorts by any heading. On a narrow screen its cells carry their headings.
for (const table of document.querySelectorAll("table.figures")) {
  const headings = [...table.tHead.rows[0].cells], body = table.tBodies[0], rows = [...body.rows];
  for (const row of [...rows, ...(table.tFoot?.rows ?? [])])
    [...row.cells].forEach((cell, n) => (cell.dataset.heading = headings[n].textContent));

  headings.forEach((heading, n) => {
    const isText = heading.classList.contains("text"), button = document.createElement("button");
    const text = (row) => row.cells[n]?.dataset.value ?? row.cells[n]?.textContent ?? "";
    const number = (row) => parseFloat(text(row).replaceAll(",", "")) || 0;
    const compare = (a, b) => (isText ? text(a).localeCompare(text(b), "en", { numeric: true }) : number(a) - number(b));
    button.append(...heading.childNodes);
    button.title = "Sort by this";
    heading.append(button);
    button.onclick = () => {
      const was = heading.getAttribute("aria-sort"), rises = was ? was === "descending" : isText || n === 0;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", rises ? "ascending" : "descending");
      for (const row of [...rows].sort((a, b) => (rises ? compare(a, b) : compare(b, a)))) body.append(row);
    };
  });
}
