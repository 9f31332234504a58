// Returns a sentence for each fault of layout on the page: overflow, a broken word or text on text.
() => {
  const faults = [];
  const width = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");

  const boxes = [];
  const range = document.createRange();
  const walker = document.createTreeWalker(document.getElementById("page"), NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    const [parent, text] = [node.parentElement, node.data.trim()];
    if (!text || parent.closest("select") || !parent.checkVisibility()) continue;
    range.selectNodeContents(node);
    const lines = [...range.getClientRects()].filter((line) => line.width > 0);
    const frame = parent.closest(".value-panel, .bundle li, .tile, .alert, .card, main, header");
    const edge = frame.getBoundingClientRect();
    for (const { left, right, top, bottom, height } of lines) {
      if (left < edge.left - 1 || right > edge.right + 1) faults.push(`“${text}” runs out of its box`);
      // A line's box is taller than its letters.
      boxes.push({ left, right, top: top + height / 5, bottom: bottom - height / 5, text, node });
    }
    // Only an id or a digest may be too long for a line.
    for (const word of lines.length > 1 && !parent.closest("code") ? node.data.matchAll(/\p{L}{2,20}/gu) : []) {
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      if (range.getClientRects().length > 1) faults.push(`“${word[0]}” is broken in “${text}”`);
    }
  }

  boxes.sort((a, b) => a.top - b.top);
  boxes.forEach((one, place) => {
    for (let next = place + 1; boxes[next]?.top < one.bottom; next++) {
      const other = boxes[next];
      const gap = Math.max(one.left, other.left) - Math.min(one.right, other.right);
      if (one.node === other.node || gap > 1) continue;
      const [first, second] = one.left < other.left ? [one, other] : [other, one];
      const isRunTogether = /[\p{L}\d]$/u.test(first.node.data) && /^[\p{L}\d]/u.test(second.node.data);
      if (gap < -1) faults.push(`“${first.text}” overlaps “${second.text}”`);
      else if (isRunTogether) faults.push(`“${first.text}” runs into “${second.text}”`);
    }
  });
  return faults;
}
