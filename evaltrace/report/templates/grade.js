"use strict";
// Trace text reaches the page only as text nodes, through el().
const $ = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const OPEN = ["fail", "needs_review"];
const PAGE = 100;
const runs = JSON.parse($("data").textContent);
const words = (verdict) => verdict.replace("_", " ");
const openRules = (run) => OPEN.flatMap((verdict) => run.rules.filter((rule) => rule.verdict === verdict));

function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}
const badge = (verdict, text) => el("span", `badge ${verdict}`, text ?? words(verdict));

function duration(seconds) {
  if (seconds >= 1) return `${seconds.toFixed(2)} s`;
  return `${Number((seconds * 1000).toPrecision(3))} ms`;
}

// The graph.

let pinned = null;

function highlight(index) {
  const near = new Set([index]);
  for (const edge of all(".edge, .label")) {
    const ends = [edge.dataset.from, edge.dataset.to];
    if (edge.classList.toggle("near", ends.includes(index))) ends.forEach((end) => near.add(end));
  }
  for (const node of all(".node")) {
    node.classList.toggle("near", near.has(node.dataset.index));
    node.setAttribute("aria-pressed", node.dataset.index === pinned);
  }
  $("diagram").classList.toggle("focused", index !== null);
}

for (const node of all(".node")) {
  const index = node.dataset.index;
  const pin = () => highlight((pinned = pinned === index ? null : index));
  node.onmouseenter = node.onfocus = () => highlight(index);
  node.onmouseleave = node.onblur = () => highlight(pinned);
  node.onclick = pin;
  node.onkeydown = (event) => {
    if (event.key === "Escape") highlight((pinned = null));
    if (event.key === "Enter" || event.key === " ") {
      event.preventDefault();
      pin();
    }
  };
}

for (const button of all("[data-view]")) {
  button.onclick = () => {
    for (const other of all("[data-view]")) {
      other.setAttribute("aria-pressed", other === button);
      $(other.dataset.view).hidden = other !== button;
    }
  };
}

$("quiet")?.addEventListener("click", ({ target }) => {
  all(".quiet").forEach((row) => (row.hidden = false));
  target.remove();
});

// One run.

function content(label, text) {
  return text ? [el("div", "muted", label), el("pre", "", text)] : [];
}

function stepRow(run, step, length) {
  const broken = openRules(run).filter((rule) => rule.step === step.number);
  const bar = el("span", `bar ${step.status}`);
  bar.style.left = `min(${(100 * step.start) / length}%, 100% - 4px)`;
  bar.style.width = `${(100 * (step.end - step.start)) / length}%`;
  const name = el(
    "span", "name", el("code", "", step.name),
    step.status !== "ok" && badge(step.status === "error" ? "fail" : "needs_review", step.status),
    step.outcome && badge("", step.outcome),
  );
  name.style.paddingLeft = `${Math.min(step.depth, 6) * 14}px`;
  const summary = el(
    "summary", "", el("span", "number muted", step.number), name, el("span", "track", bar),
    el("span", "number muted", run.timed && duration(step.end - step.start)),
    broken.length > 0 && el("span", "blame", `▲ offending step: ${broken.map((rule) => rule.id).join(", ")}`),
  );
  const more = el(
    "div", "more", el("div", "muted", `span ${step.id}`, step.error && ` · ${step.error}`),
    content("Arguments", step.arguments), content("Result", step.result),
  );
  const row = el("li", broken.length ? `offending ${broken[0].verdict}` : "", el("details", "", summary, more));
  row.dataset.number = step.number;
  return row;
}

function timeline(run) {
  if (!run.steps.length) return el("p", "muted", "The run took no steps.");
  const length = Math.max(run.seconds ?? 0, ...run.steps.map((step) => step.end)) || 1;
  const list = el("ol", "timeline");
  const gap = (count) => count > 0 && list.append(el("li", "gap muted", `${count} more steps`));
  let last = 0;
  for (const step of run.steps) {
    gap(step.number - last - 1);
    list.append(stepRow(run, step, length));
    last = step.number;
  }
  gap(run.step_count - last);
  return list;
}

function finding(rule) {
  const jump = rule.step && el("button", "link", `step ${rule.step}`);
  if (jump) {
    jump.onclick = () => {
      const details = document.querySelector(`.timeline [data-number="${rule.step}"] details`);
      details.open = true;
      details.firstChild.focus();
    };
  }
  return el("li", "", badge(rule.verdict), el("span", "", el("code", "rule", rule.id), " ", rule.reason, " ", jump,
    ...rule.values.map((line) => el("div", "", el("code", "", line)))));
}

function showRun(run) {
  if (!run) return $("run").replaceChildren(el("p", "muted", "No run matches."));
  const open = openRules(run);
  const rest = run.rules.filter((rule) => !open.includes(rule));
  const facts = [...run.facts, ...run.slices, ...run.scores];
  const pairs = (list) => el("dl", "facts", list.map(([key, value]) => el("div", "", el("dt", "", key), el("dd", "", value))));
  const folded = (title, body) => el("details", "folded", el("summary", "", title), body);
  $("run").replaceChildren(el(
    "div", "",
    el("div", "row", el("h3", "", run.title || run.name || "Run"), badge(run.verdict)),
    el("code", "muted", run.id),
    pairs(facts),
    run.gap && el("p", "notice", `The trace is incomplete: ${run.gap}`),
    el("ul", "findings", open.map(finding)),
    el("h4", "", "Timeline", !run.timed && el("span", "muted", " in order only, as the source has no times")),
    timeline(run),
    content("Input", run.input),
    content("Output", run.output),
    rest.length > 0 && folded(`${open.length ? "Other rules" : "Rules"} (${rest.length})`, el("ul", "findings", rest.map(finding))),
    run.bundle.length > 0 && folded("Bundle", pairs(run.bundle)),
  ));
  $("run").scrollTop = 0;
}

// The list of runs.

let matching = [];

function select(position) {
  while (position >= $("list").children.length && $("list").children.length < matching.length) extend();
  const rows = [...$("list").children];
  rows.forEach((row, index) => {
    row.setAttribute("aria-selected", index === position);
    row.tabIndex = index === position ? 0 : -1;
  });
  showRun(matching[position]);
  return rows[position];
}

function extend() {
  const from = $("list").children.length;
  matching.slice(from, from + PAGE).forEach((run, offset) => {
    const broken = openRules(run).map((rule) => rule.id).join(", ");
    const row = el(
      "li", "", badge(run.verdict), el("span", "title", run.title || run.trace_id || run.id),
      el("span", "why muted", broken || `${run.step_count} step${run.step_count === 1 ? "" : "s"}`),
    );
    row.setAttribute("role", "option");
    row.tabIndex = -1;
    row.onclick = () => select(from + offset);
    row.onkeydown = (event) => {
      const move = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, Home: -Infinity, End: Infinity }[event.key];
      if (!move) return;
      event.preventDefault();
      select(Math.max(0, Math.min(matching.length - 1, from + offset + move))).focus();
    };
    $("list").append(row);
  });
}

function applyFilters() {
  const [verdict, rule, slice] = ["verdict", "rule", "slice"].map((id) => $(id).value);
  const text = $("search").value.trim().toLowerCase();
  const holds = (run) => [run.id, run.trace_id, run.title, ...run.steps.map((step) => step.name)].join("\n").toLowerCase().includes(text);
  matching = runs.filter((run) =>
    (!verdict || run.verdict === verdict) &&
    (!rule || openRules(run).some((open) => open.id === rule)) &&
    (!slice || run.slices.some((pair) => JSON.stringify(pair) === slice)) &&
    (!text || holds(run)));
  $("count").textContent = `${matching.length.toLocaleString("en")} of ${runs.length.toLocaleString("en")}`;
  $("list").replaceChildren();
  select(0);
}

const rank = (run) => [...OPEN, "pass"].indexOf(run.verdict);
runs.sort((a, b) => rank(a) - rank(b));
const slices = new Set(runs.flatMap((run) => run.slices.map((pair) => JSON.stringify(pair))));
for (const pair of [...slices].sort()) $("slice").append(new Option(JSON.parse(pair).join(": "), pair));
$("slice").disabled = slices.size === 0;
$("filters").oninput = applyFilters;
$("filters").onsubmit = (event) => event.preventDefault();
$("list").onscroll = ({ target }) => target.scrollTop + 2 * target.clientHeight > target.scrollHeight && extend();
for (const button of all("[data-rule]")) {
  button.onclick = () => {
    $("filters").reset();
    $("rule").value = button.dataset.rule;
    applyFilters();
    $("runs").scrollIntoView();
    $("list").firstChild?.focus({ preventScroll: true });
  };
}
applyFilters();
