"use strict";
// Trace text reaches the page only as text nodes, through el().
const $ = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const OPEN = ["fail", "needs_review"];
const PAGE = 100;
const runs = JSON.parse($("data").textContent);
const prompts = new Map(runs.flatMap((run) => run.messages).filter((one) => one.prose).map((one) => [one.prompt, one.prose]));
const descriptions = new Map(all("#rules tbody th").map((cell) => [cell.querySelector("code").textContent, cell.title]));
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
  for (const edge of all(".edge, .label, .reach")) {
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
  const pin = () => {
    highlight((pinned = pinned === index ? null : index));
    if (node.dataset.node !== undefined) pinned === null ? filter({}) : jumpTo({ node: node.dataset.node });
  };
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

function drawn(node) {
  if (typeof node === "string") return node;
  const element = el(node.tag, "", node.children.map(drawn));
  if (node.start !== undefined) element.start = node.start;
  return element;
}

function messageRow(message) {
  const prose = message.prose ?? prompts.get(message.prompt);
  const body = prose[0] === "" ? el("div", "muted", "Not recorded") : el("div", "prose", prose.map(drawn));
  if (message.role === "system") return el("li", "message system", el("details", "", el("summary", "", "Instructions"), body));
  return el("li", `message ${message.role}`, el("div", "speaker", message.role === "user" ? "User" : "Agent"), body);
}

function timeline(run) {
  if (!run.steps.length && !run.messages.length) return el("p", "muted", "The run took no steps.");
  const length = Math.max(run.seconds ?? 0, ...run.steps.map((step) => step.end)) || 1;
  const list = el("ol", run.timed || !run.messages.length ? "timeline" : "timeline untimed");
  const waiting = [...run.messages];
  let last = 0;
  const gap = (upTo) => {
    if (upTo > last) list.append(el("li", "gap muted", `${upTo - last} more steps`));
    last = Math.max(last, upTo);
  };
  const catchUp = (upTo) => {
    while (waiting.length && waiting[0].after <= upTo) {
      gap(waiting[0].after);
      list.append(messageRow(waiting.shift()));
    }
    gap(upTo);
  };
  for (const step of run.steps) {
    catchUp(step.number - 1);
    list.append(stepRow(run, step, length));
    last = step.number;
  }
  catchUp(run.step_count);
  return list;
}

function withCode(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? el("code", "muted", part) : part));
}

function finding(rule) {
  const jump = rule.step && el("button", "link", `Show the offending step, ${rule.step}`);
  if (jump) {
    jump.onclick = () => {
      const details = document.querySelector(`#run > div > .timeline [data-number="${rule.step}"] details`);
      details.open = true;
      details.firstChild.focus();
    };
  }
  const description = OPEN.includes(rule.verdict) && descriptions.get(rule.id);
  const reason = withCode(rule.reason ?? "");
  return el("li", "", badge(rule.verdict), el(
    "span", "", el("code", "rule", rule.id), " ", description ? [...withCode(description), el("div", "muted", reason)] : reason,
    rule.values.map((line) => el("div", "", el("code", "", line))), jump && el("div", "", jump),
  ));
}

// The listed runs that share this run's session, in order. A redacted id may stand for many sessions.
function turnsOf(run) {
  if (!run.conversation || /\[REDACTED:[a-z_]+\]/.test(run.conversation)) return [run];
  return runs.filter((other) => other.conversation === run.conversation).sort((a, b) => a.started - b.started);
}

function otherTurns(title, turns) {
  if (!turns.length) return [];
  const details = el("details", "folded turns", el("summary", "", `${title} (${turns.length})`));
  // Drawn on demand, since a session may have thousands of turns.
  details.ontoggle = () => {
    details.ontoggle = null;
    for (const turn of turns) {
      const link = el("button", "link", turn.title || turn.id);
      link.onclick = () => filter({}, turn.id);
      details.append(el("div", "", el("p", "", link, " ", badge(turn.verdict)), content("Input", turn.input), timeline(turn), content("Output", turn.output)));
    }
  };
  return details;
}

function showRun(run) {
  if (!run) return $("run").replaceChildren(el("p", "muted", "No run matches."));
  const open = openRules(run);
  const rest = run.rules.filter((rule) => !open.includes(rule));
  const turns = turnsOf(run);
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
    el("h4", "", run.messages.length ? "Conversation" : "Timeline", !run.timed && el("span", "muted", " in order only, as the source has no times")),
    otherTurns("Earlier turns", turns.slice(0, turns.indexOf(run))),
    content("Input", run.input),
    timeline(run),
    content("Output", run.output),
    otherTurns("Later turns", turns.slice(turns.indexOf(run) + 1)),
    rest.length > 0 && folded(`${open.length ? "Other rules" : "Rules"} (${rest.length})`, el("ul", "findings", rest.map(finding))),
    run.bundle.length > 0 && folded("Bundle", pairs(run.bundle)),
  ));
  $("run").scrollTop = 0;
}

// The list of runs.

// Those without a control of their own are set by a click on the graph or on a path.
const CONTROLS = ["verdict", "rule", "slice", "search"];
const CLICKED = ["node", "edge", "path"];
let filters = {};
let matching = [];

function remember(run) {
  const state = Object.entries({ ...filters, run: run?.id }).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(state)}`);
}

function select(position) {
  while (position >= $("list").children.length && $("list").children.length < matching.length) extend();
  const rows = [...$("list").children];
  rows.forEach((row, index) => {
    row.setAttribute("aria-selected", index === position);
    row.tabIndex = index === position ? 0 : -1;
  });
  showRun(matching[position]);
  remember(matching[position]);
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

function parsed(json) {
  try {
    const value = JSON.parse(json);
    return Array.isArray(value) ? value : [];
  } catch {
    return []; // The address was edited by hand.
  }
}

function took(run, [source, target, state, ...whens]) {
  // An undeclared edge is counted under its outcome alone. A declared one may name either.
  const names = (status, outcome) => (state !== "undeclared" ? [status, outcome] : [(status === "ok" && outcome) || status]);
  return run.edges.some(([from, to, ...ending]) => from === source && to === target && names(...ending).some((name) => whens.includes(name)));
}

const plain = (node) => (typeof node === "string" ? node : node.children.map(plain).join("") + (["strong", "em", "code"].includes(node.tag) ? "" : "\n"));

function textOf(run) {
  run.text ??= [
    run.id, run.trace_id, run.title, run.input, run.output,
    ...run.steps.flatMap((step) => [step.name, step.arguments, step.result]),
    ...run.messages.filter((one) => one.role !== "system").flatMap((one) => one.prose.map(plain)),
  ].join("\n").toLowerCase();
  return run.text;
}

function matches(run) {
  const { verdict, rule, slice, search, node, edge, path } = filters;
  return (!verdict || run.verdict === verdict) &&
    (!(rule || path) || openRules(run).some((open) => (!rule || open.id === rule) && (!path || open.path === path))) &&
    (!slice || run.groups.some((pair) => JSON.stringify(pair) === slice)) &&
    (!node || run.edges.some(([from, to]) => from === node || to === node) || run.steps.some((step) => step.name === node)) &&
    (!edge || took(run, parsed(edge))) &&
    (!search || textOf(run).includes(search.trim().toLowerCase()));
}

function chip(name) {
  const [source, target, , ...whens] = name === "edge" ? parsed(filters.edge) : [];
  const text = name === "edge" ? `${source} → ${target} (${whens.join(", ")})` : filters[name];
  const button = el("button", "small", `${name === "node" ? "step" : name}: ${text} ×`);
  button.title = "Remove this filter";
  button.onclick = () => filter({ ...filters, [name]: "" });
  return button;
}

function filter(chosen, runId) {
  filters = Object.fromEntries([...CONTROLS, ...CLICKED].map((name) => [name, chosen[name] ?? ""]));
  if (filters.slice) offerSlice((filters.slice = JSON.stringify(parsed(filters.slice))));
  for (const name of CONTROLS) if ($(name).value !== filters[name]) $(name).value = filters[name];
  $("chosen").replaceChildren(...CLICKED.filter((name) => filters[name]).map(chip));
  highlight((pinned = all("[data-node]").find((node) => node.dataset.node === filters.node)?.dataset.index ?? null));
  matching = runs.filter(matches);
  $("count").textContent = `${matching.length.toLocaleString("en")} of ${runs.length.toLocaleString("en")}`;
  $("list").replaceChildren();
  const row = select(Math.max(0, matching.findIndex((run) => run.id === runId)));
  if (row) $("list").scrollTop = row.offsetTop - $("list").firstChild.offsetTop;
}

function jumpTo(chosen) {
  history.pushState(null, "", location.href); // So that Back undoes the click.
  filter(chosen);
  $("runs").scrollIntoView();
  $("list").firstChild?.focus({ preventScroll: true });
}

const offered = new Set();

function offerSlice(pair) {
  if (!offered.has(pair)) $("slice").append(new Option(parsed(pair).join(": "), pair));
  offered.add(pair);
  $("slice").disabled = false;
}

function restore() {
  const saved = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  filter(saved, saved.run);
  // The first run is open from the start, and is no reason to pass over the totals.
  if (Object.values(filters).some(Boolean) || (saved.run && saved.run !== runs[0]?.id)) $("runs").scrollIntoView();
}

const rank = (run) => [...OPEN, "pass"].indexOf(run.verdict);
runs.sort((a, b) => rank(a) - rank(b));
$("slice").disabled = true;
runs.flatMap((run) => run.slices.map((pair) => JSON.stringify(pair))).sort().forEach(offerSlice);
$("filters").oninput = () => filter({ ...filters, ...Object.fromEntries(CONTROLS.map((name) => [name, $(name).value])) });
$("filters").onsubmit = (event) => event.preventDefault();
$("list").onscroll = ({ target }) => target.scrollTop + 2 * target.clientHeight > target.scrollHeight && extend();
for (const target of all("[data-rule], [data-edge]")) target.onclick = () => jumpTo(target.dataset);
for (const cell of all("#matrix [data-edge]")) {
  cell.onkeydown = (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), cell.click());
}
window.onhashchange = restore;
restore();
