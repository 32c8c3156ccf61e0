// The review page. Its contents are:
//   rows       for each labelled image, [path's cell, labels, split, group's cell]; a cell is CSV in base64
//   cards      the images to decide; those that have a label give its `row`
//   neighbors  [row, picture] for each row that a card names as `nearest`
// Names reach the page only as text nodes and values, and never as markup.
"use strict";
const contents = JSON.parse(document.getElementById("contents").textContent);
const { rows, cards, several_labels: hasSeveral } = contents;
const neighbors = new Map(contents.neighbors);
const lists = { suspects: cards.filter(card => card.row !== null), unlabeled: cards.filter(card => card.row === null) };
const part = id => document.getElementById(id);
const STORAGE_PREFIX = `flashcaps-review-${contents.id}-`;
const STRIP_LENGTH = 28;
const DROPPED = "dropped";

// By a path's cell, its list of labels or DROPPED. Each is stored alone, so that two tabs cannot undo each other's work.
const decisions = new Map();
let isRemembered = true;
let hasUnsaved = false;

function withStorage(work) {
  try {
    work();
  } catch {
    isRemembered = false;
  }
}

function recall() {
  withStorage(() => {
    const keys = Object.keys(localStorage).filter(key => key.startsWith(STORAGE_PREFIX));
    if (isRemembered) decisions.clear();
    for (const key of keys) decisions.set(key.slice(STORAGE_PREFIX.length), JSON.parse(localStorage.getItem(key)));
  });
}

const firstOpen = list => Math.max(0, list.findIndex(card => !decisions.has(card.cell)));
const isOpen = list => list.some(card => !decisions.has(card.cell));
recall();
const positions = { suspects: firstOpen(lists.suspects), unlabeled: firstOpen(lists.unlabeled) };
let kind = isOpen(lists.suspects) || lists.unlabeled.length === 0 ? "suspects" : "unlabeled";

const current = () => lists[kind][positions[kind]];
const predictionOf = card => card.predicted.map(label => contents.classes[label]);
const textOf = labels => (labels === DROPPED ? "dropped" : labels.join(" | ") || "no label");

// What Enter confirms.
function standingOf(card) {
  const decided = decisions.get(card.cell);
  return Array.isArray(decided) ? decided : card.row === null ? predictionOf(card) : rows[card.row][1];
}

function allClasses() {
  const chosen = [...decisions.values()].filter(Array.isArray);
  return [...new Set([contents.classes, ...rows.map(row => row[1]), ...chosen].flat())];
}

// Up to nine classes keep their keys from image to image; of more, the likeliest are offered.
function offeredFor(card) {
  const all = allClasses();
  return all.length <= 9 ? all : card.likely.map(([label]) => contents.classes[label]);
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function button(isPressed, onclick, ...children) {
  const made = element("button", { onclick }, ...children);
  made.setAttribute("aria-pressed", isPressed);
  return made;
}

function showCard(card) {
  const decided = decisions.get(card.cell);
  const percents = new Map(card.likely.map(([label, percent]) => [contents.classes[label], `${percent}%`]));
  part("picture").src = part("under").src = card.picture;
  part("evidence").hidden = card.map === null;
  part("map").src = card.map ?? card.picture;
  part("map").style.objectFit = { stretch: "fill", crop: "contain", pad: "cover" }[contents.resize];
  part("path").textContent = card.path;
  part("leading").textContent = contents.classes[card.likely[0][0]];
  const labelled = card.row === null ? "No label yet" : `Labelled ${textOf(rows[card.row][1])}`;
  part("verdict").textContent = `${labelled}, taken for ${textOf(predictionOf(card))}${decided ? `; now ${textOf(decided)}` : ""}`;
  part("confirmed").textContent = `Confirm ${textOf(standingOf(card))}`;
  part("choices").replaceChildren(...offeredFor(card).map((name, at) =>
    button(decided !== DROPPED && standingOf(card).includes(name), () => choose(name),
      element("kbd", {}, `${at + 1}`), element("bdi", {}, name), element("small", {}, percents.get(name) ?? ""))));
  part("nearest").replaceChildren(...card.nearest.map(row =>
    element("figure", {}, element("img", { src: neighbors.get(row), alt: "" }),
      element("figcaption", {}, element("bdi", {}, textOf(decisions.get(rows[row][0]) ?? rows[row][1]))))));
}

// Only one card and one stretch of the list are in the document, however long that is.
function show() {
  const list = lists[kind];
  for (const [name, title] of [["suspects", "Labels to check"], ["unlabeled", "Images to label"]]) {
    const done = lists[name].filter(card => decisions.has(card.cell)).length;
    part(name).textContent = `${title}: ${done} of ${lists[name].length}`;
    part(name).setAttribute("aria-pressed", name === kind);
  }
  part("trouble").hidden = isRemembered;
  part("card").hidden = list.length === 0;
  part("empty").hidden = list.length > 0;
  part("status").textContent = list.length === 0 ? "" : `Image ${positions[kind] + 1} of ${list.length}. T switches the list, and Page Up and Page Down jump in it.`;
  const first = positions[kind] - (positions[kind] % STRIP_LENGTH);
  part("strip").replaceChildren(...list.slice(first, first + STRIP_LENGTH).map((card, at) =>
    button(card === current(), () => move(first + at - positions[kind]), element("img", { src: card.picture, alt: card.path }),
      element("bdi", {}, decisions.has(card.cell) ? textOf(decisions.get(card.cell)) : ""))));
  if (list.length > 0) showCard(current());
}

function move(steps) {
  positions[kind] = Math.max(0, Math.min(lists[kind].length - 1, positions[kind] + steps));
  show();
}

function switchTo(other) {
  kind = other;
  show();
}

// Without a decision, it takes the card's back.
function decide(decision, steps = 1) {
  const card = current();
  if (!card) return;
  decision ? decisions.set(card.cell, decision) : decisions.delete(card.cell);
  const key = STORAGE_PREFIX + card.cell;
  withStorage(() => (decision ? localStorage.setItem(key, JSON.stringify(decision)) : localStorage.removeItem(key)));
  hasUnsaved = true;
  move(steps);
}

function choose(name) {
  if (!hasSeveral) return decide([name]);
  const labels = standingOf(current());
  decide(labels.includes(name) ? labels.filter(other => other !== name) : [...labels, name], 0);
}

// As bytes, one a letter. Unless every name is a plain word, each cell is a list in JSON, which is neither a formula
// to a spreadsheet nor several names to flashcaps.
function tableText() {
  const isPlain = name => /^[\p{L}\p{N}][\p{L}\p{N}_-]*$/u.test(name) && !/^(nan|null)$/i.test(name);
  const needsLists = hasSeveral || !allClasses().every(isPlain);
  const bytesOf = text => Array.from(new TextEncoder().encode(text), byte => String.fromCharCode(byte)).join("");
  const cellOf = labels => bytesOf(needsLists ? `"${JSON.stringify(labels).replaceAll('"', '""')}"` : labels[0]);
  const groups = new Map(lists.unlabeled.map(card => [card.cell, card.group]));
  const known = new Set(rows.map(row => row[0]));
  const added = [...decisions.keys()].filter(path => !known.has(path)).sort();
  const lines = [...rows, ...added.map(path => [path, [], contents.new_split, groups.get(path) ?? path])]
    .map(([path, labels, split, group]) => [path, decisions.get(path) ?? labels, split, group])
    .filter(([, labels]) => labels !== DROPPED)
    .map(([path, labels, split, group]) => [atob(path), cellOf(labels), split, ...(contents.has_groups ? [atob(group)] : [])]);
  return [["path", "label", "split", ...(contents.has_groups ? ["group"] : [])], ...lines].map(line => `${line.join(",")}\n`).join("");
}

function save() {
  const file = new Blob([Uint8Array.from(tableText(), letter => letter.charCodeAt(0))], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "labels.csv" }).click();
  hasUnsaved = false;
}

const actions = {
  confirm: () => current() && decide(standingOf(current())),
  drop: () => decide(DROPPED),
  undo: () => decide(undefined, 0),
  back: () => move(-1),
  next: () => move(1),
  save,
  suspects: () => switchTo("suspects"),
  unlabeled: () => switchTo("unlabeled"),
};
const keys = {
  enter: actions.confirm,
  d: actions.drop,
  delete: actions.drop,
  u: actions.undo,
  arrowleft: actions.back,
  arrowright: actions.next,
  pageup: () => move(-STRIP_LENGTH),
  pagedown: () => move(STRIP_LENGTH),
  s: save,
  t: () => switchTo(kind === "suspects" ? "unlabeled" : "suspects"),
  "/": () => part("name").focus(),
};
for (const [id, action] of Object.entries(actions)) part(id).onclick = action;
// After a click, Enter must confirm the next image, and not press that button again.
addEventListener("click", event => event.detail > 0 && event.target.closest("button")?.blur());
addEventListener("keydown", event => {
  if (event.target === part("name")) return event.key === "Escape" && event.target.blur();
  if (event.ctrlKey || event.metaKey || event.altKey || (event.key === "Enter" && event.target.closest("button"))) return;
  const name = /^[1-9]$/.test(event.key) && current() ? offeredFor(current())[event.key - 1] : undefined;
  const action = name === undefined ? keys[event.key.toLowerCase()] : () => choose(name);
  if (!action) return;
  event.preventDefault();
  action();
});
part("name").onfocus = () => part("classes").replaceChildren(...allClasses().map(value => element("option", { value })));
part("naming").onsubmit = event => {
  event.preventDefault();
  const typed = part("name").value.trim();
  const all = allClasses();
  part("name").value = "";
  part("name").blur();
  if (typed) choose(all.includes(typed) ? typed : all.find(name => name.toLowerCase() === typed.toLowerCase()) ?? typed);
};
addEventListener("storage", () => {
  recall();
  show();
});
addEventListener("beforeunload", event => !isRemembered && hasUnsaved && event.preventDefault());
show();
