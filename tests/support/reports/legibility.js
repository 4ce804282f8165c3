// Lists what a reader could not read, from the page as it is drawn.
() => {
  const faults = [], SMALLEST = 11, pageWidth = document.documentElement.clientWidth;
  const overlap = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
  if (document.documentElement.scrollWidth > pageWidth) faults.push("the page scrolls sideways");

  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    const parent = node.parentElement, text = node.data.trim(), range = document.createRange();
    range.selectNode(node);
    const lines = [...range.getClientRects()];
    if (!text || !lines.length || !parent.checkVisibility({ checkOpacity: true })) continue;
    const matrix = parent.getScreenCTM?.(), scale = matrix ? Math.hypot(matrix.a, matrix.b) : 1;
    const size = parseFloat(getComputedStyle(parent).fontSize) * scale;
    if (size < SMALLEST) faults.push(`${text} is ${size.toFixed(1)} px`);
    const frame = parent.closest(".scrolls, .plot")?.getBoundingClientRect() ?? { left: 0, right: pageWidth };
    if (lines.some((line) => line.left < frame.left - 1 || line.right > frame.right + 1)) faults.push(`${text} is cut off`);
    const rows = new Set(lines.map((line) => Math.round(line.top))).size;
    if (rows > (/^[\d,.%]+$/.test(text) ? 1 : 1 + text.length / 6)) faults.push(`${text} is broken over ${rows} lines`);
  }

  for (const plot of document.querySelectorAll(".plot")) {
    const parts = [...plot.querySelectorAll("text, circle")].map((part) => [part, part.getBoundingClientRect()]);
    for (const [label, box] of parts.filter(([part]) => part.tagName === "text"))
      for (const [other, its] of parts)
        if (other !== label && overlap(box, its)) faults.push(`${label.textContent} lies on ${other.textContent}`);
  }

  const canvas = document.querySelector("canvas");
  if (canvas) {
    const pen = canvas.getContext("2d");
    pen.fillText = (text, x) => x + pen.measureText(text).width > canvas.clientWidth && faults.push(`${text} is cut off`);
    for (const key of ["Home", "+", "+", ...Array(6).fill("ArrowRight")]) keys[key]();
  }
  return faults;
}
