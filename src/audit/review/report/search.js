const rows = [...document.querySelectorAll("#writes > tr")].map((row) => [row, `${row.textContent} ${row.title}`.toLowerCase()]);
document.getElementById("search").addEventListener("input", (event) => {
  const words = event.target.value.toLowerCase().split(/\s+/);
  for (const [row, text] of rows) row.hidden = !words.every((word) => text.includes(word));
  document.getElementById("shown").textContent = rows.filter(([row]) => !row.hidden).length;
});
