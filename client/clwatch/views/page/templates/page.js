// Opens one kernel's view at a time, and ties its source, listing, graph and plot together.
// All markup comes escaped from the templates; nothing here builds any from text.
"use strict";

const overview = document.getElementById("overview");
const view = document.getElementById("kernel");
const HUES = 10;
let overviewTop = 0;

async function unpack(key) {
  const bytes = Uint8Array.from(atob(document.getElementById("packed-" + key).textContent), (c) => c.charCodeAt(0));
  const holder = document.createElement("div");
  holder.innerHTML = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  return holder;
}

async function route() {
  const key = location.hash.slice(1);
  const isKernel = /^k\d+$/.test(key) && document.getElementById("packed-" + key) !== null;
  if (!isKernel) {
    view.replaceChildren();
    delete view.dataset.shown;
    [overview.hidden, view.hidden] = [false, true];
    scrollTo(0, overviewTop);
    return;
  }
  const sheet = await unpack(key);
  const tabs = [...sheet.querySelectorAll(".tabs button")];
  const sources = await Promise.all(tabs.map((tab) => unpack(tab.dataset.packed)));
  if (location.hash.slice(1) !== key) return; // another link was followed meanwhile
  if (!overview.hidden) overviewTop = scrollY;
  view.replaceChildren(sheet);
  [overview.hidden, view.hidden] = [true, false];
  tie(sheet, tabs, sources);
  scrollTo(0, 0);
  view.dataset.shown = key;
}

/** Scrolls an element's own pane, and only if the element is out of sight. */
function reveal(element) {
  if (!element) return;
  const pane = element.closest(".scroll");
  const [it, frame] = [element.getBoundingClientRect(), pane.getBoundingClientRect()];
  const [top, bottom] = [Math.max(frame.top, 0), Math.min(frame.top + pane.clientHeight, innerHeight)];
  if (it.top < top || it.bottom > bottom) pane.scrollTop += it.top - top - Math.max(bottom - top, 0) / 3;
  if (element instanceof SVGElement && (it.left < frame.left || it.right > frame.right)) {
    pane.scrollLeft += (it.left + it.right - frame.left - frame.right) / 2;
  }
}

function tie(sheet, tabs, sources) {
  const pane = sheet.querySelector(".sources");
  const rows = [...sheet.querySelectorAll(".listing p")];
  const blocks = [...sheet.querySelectorAll(".block")];
  const plot = sheet.querySelector(".live svg");
  const files = JSON.parse(pane.dataset.files);
  const fileOf = new Map(tabs.map((tab, n) => [tab.dataset.name, sources[n]]));
  const lineAt = (file, line) => fileOf.get(file)?.children[line - 1];
  const lines = JSON.parse(pane.dataset.lines).map((line, s) => lineAt(files[s], line));
  const rowsOf = lines.map(() => []);
  const indexOf = new Map(rows.map((row, index) => [row, index]));
  const blockOf = [];

  const colour = (element, s) => element?.classList.add("hue" + ((s * 3) % HUES));
  lines.forEach((line, s) => line && ((line.dataset.s = s), colour(line, s)));
  rows.forEach((row, index) => row.dataset.s && (rowsOf[row.dataset.s].push(index), colour(row, row.dataset.s)));
  for (const block of blocks) for (let i = +block.dataset.start; i < +block.dataset.end; i++) blockOf[i] = block;

  function showFile(source) {
    sources.forEach((other, n) => tabs[n].setAttribute("aria-pressed", other === source));
    if (pane.firstElementChild !== source) pane.replaceChildren(source);
  }

  /** What an event points at: some instructions, the one that matters most, and a source line. */
  function aim(event) {
    const at = (index) => {
      const s = rows[index].dataset.s;
      return { indices: s ? rowsOf[s] : [index], index, line: lines[s] };
    };
    if (plot?.contains(event.target)) {
      const frame = plot.getBoundingClientRect();
      const index = Math.floor(((event.clientX - frame.left) / frame.width) * rows.length);
      return at(Math.max(0, Math.min(index, rows.length - 1)));
    }
    const target = event.target.closest(".listing p, [data-s], [data-start], [data-line]");
    if (!target) return { indices: [] };
    if (indexOf.has(target)) return at(indexOf.get(target));
    if (target.dataset.start) {
      const [start, end] = [+target.dataset.start, +target.dataset.end];
      const indices = Array.from({ length: end - start }, (_, n) => start + n);
      return { indices, index: start, line: indices.map((index) => lines[rows[index].dataset.s]).find(Boolean) };
    }
    const line = target.dataset.line ? lineAt(target.dataset.file, target.dataset.line) : target;
    const indices = rowsOf[line?.dataset.s] ?? [];
    return { indices, index: indices[0], line };
  }

  const marked = { lit: [], chosen: [] };
  function mark(how, { indices, index, line }) {
    for (const element of marked[how]) element.classList.remove(how);
    marked[how] = [line, ...indices.map((i) => rows[i]), ...new Set(indices.map((i) => blockOf[i]))].filter(Boolean);
    for (const element of marked[how]) element.classList.add(how);
    if (!plot) return;
    plot.querySelector(".lit").setAttribute("d", indices.map((i) => `M${i},0V-${rows[i].dataset.v}h1V0z`).join(""));
    sheet.querySelector(".live output").textContent = rows[index] ? `${rows[index].dataset.v} at instruction ${index + 1}` : "";
  }

  let choice = { indices: [] };
  sheet.addEventListener("pointermove", (event) => {
    const found = aim(event);
    mark("lit", found.indices.length ? found : choice);
  });
  sheet.addEventListener("click", (event) => {
    const tab = tabs.indexOf(event.target);
    if (tab >= 0) {
      showFile(sources[tab]);
      return reveal(sources[tab].querySelector("[data-s]"));
    }
    const found = aim(event);
    if (!(found.indices.length || found.line) || String(getSelection())) return;
    // Each further click on a source line goes on to its next run of instructions.
    if (found.line === choice.line && found.line?.contains(event.target)) {
      found.index = found.indices.find((i, n) => i > choice.index && found.indices[n - 1] !== i - 1) ?? found.index;
    }
    mark("chosen", (choice = found));
    if (found.line) showFile(found.line.parentElement);
    if (!event.target.closest(".bench")) sheet.querySelector(".bench").scrollIntoView({ block: "nearest" });
    [found.line, rows[found.index], blockOf[found.index]].forEach(reveal);
    // A pane that has reached its end may still hold them below the window's edge.
    for (const element of [found.line, rows[found.index]]) element?.scrollIntoView({ block: "nearest" });
  });

  sheet.querySelector(".to-diff")?.addEventListener("click", () => sheet.querySelector(".diff").scrollIntoView());

  for (const source of sources) source.className = "code source";
  if (sources.length) {
    showFile(sources[0]);
    pane.scrollTop = (sources[0].children[pane.dataset.first - 2]?.offsetTop ?? 0) - sources[0].offsetTop;
  }
  reveal(blocks[0]);
}

document.getElementById("filter").addEventListener("input", (event) => {
  const wanted = event.target.value.trim().toLowerCase();
  for (const group of overview.querySelectorAll(".kernels tbody")) {
    const [program, ...rows] = group.rows;
    for (const row of rows) row.hidden = !`${program.textContent} ${row.cells[0].textContent}`.toLowerCase().includes(wanted);
    group.hidden = rows.every((row) => row.hidden);
  }
});

document.getElementById("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});

async function fillLog({ target }) {
  if (target.matches(".log") && target.dataset.packed) {
    const key = target.dataset.packed;
    delete target.dataset.packed;
    target.append(await unpack(key));
  }
}

addEventListener("toggle", fillLog, { capture: true });
history.scrollRestoration = "manual";
addEventListener("hashchange", route);
route();
