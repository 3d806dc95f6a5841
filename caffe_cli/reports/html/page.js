// A click on a heading sorts by its column: figures from the largest, words from A. The next reverses that, and the
// third restores the net's order.
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const rows = [...body.rows].sort((a, b) => a.dataset.row - b.dataset.row);
    const cell = (row) => row.cells[heading.cellIndex];
    const figures = rows.every((row) => "order" in cell(row).dataset);
    const cycle = figures ? ["descending", "ascending"] : ["ascending", "descending"];
    const direction = cycle[cycle.indexOf(heading.ariaSort) + 1] ?? null;
    const compare = figures
      ? (a, b) => a.dataset.order - b.dataset.order || 0
      : (a, b) => a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    if (direction) rows.sort((a, b) => compare(cell(a), cell(b)) * (direction === "ascending" ? 1 : -1));
    for (const other of heading.parentElement.cells) other.ariaSort = other === heading ? direction : null;
    body.append(...rows);
  });
}

// A step lights up in both charts and the table at once, and a click on its mark brings its row into sight.
for (const run of document.querySelectorAll("section")) {
  const elementsOfStep = (event) => {
    const row = event.target.closest(".mark, .steps tbody tr")?.dataset.row;
    return [...run.querySelectorAll(`.mark[data-row="${row}"], .steps tr[data-row="${row}"]`)];
  };
  run.addEventListener("pointerover", (event) => {
    if (!elementsOfStep(event).length) return;
    for (const lit of run.querySelectorAll(".lit")) lit.classList.remove("lit");
    for (const element of elementsOfStep(event)) element.classList.add("lit");
  });
  run.querySelector(".charts").addEventListener("click", (event) => {
    elementsOfStep(event).at(-1)?.scrollIntoView({ block: "center" });
  });
}
