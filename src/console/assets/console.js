// Keeps a page up to date, and adds what HTML alone cannot do. Every view works without it.
"use strict";

/** A drag over the heat map that is shorter than this many pixels is a click. */
const LEAST_DRAG = 4;
/** A page that is older than this many seconds says so. */
const OLD = 8;
const root = document.documentElement;
let isPaused = history.state?.isPaused === true;
let updatedAt = Date.now();
/** @type {{ map: HTMLElement, start: number, mark: Element } | null} */
let drag = null;

/** @param {string} id */
const byId = (id) => document.getElementById(id);

/**
 * @param {Event} event
 * @param {string} selector
 * @returns {HTMLElement | null}
 */
const near = (event, selector) =>
  event.target instanceof Element ? event.target.closest(selector) : null;

/** @param {Response} response */
const pageOf = async (response) =>
  new DOMParser().parseFromString(await response.text(), "text/html");

// Refreshing

/**
 * Makes `old` like `fresh` in place, so that focus, scrolling and what was typed stay.
 * @param {ChildNode} old
 * @param {ChildNode} fresh
 */
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element) || !isSame(old, fresh)) {
    old.replaceWith(fresh);
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  for (const [at, child] of freshes.entries()) {
    if (olds[at]) morph(olds[at], child);
    else old.append(child);
  }
  for (const child of olds.slice(freshes.length)) child.remove();
}

/**
 * A ticked box must not come to stand for another row.
 * @param {Element} old
 * @param {Element} fresh
 */
function isSame(old, fresh) {
  const fixed = ["id", "name", ...(old.matches("[type=checkbox]") ? ["value"] : [])];
  const agrees = (/** @type {string} */ it) => old.getAttribute(it) === fresh.getAttribute(it);
  return old.tagName === fresh.tagName && fixed.every(agrees);
}

/** Why the page stands still, if the person is doing something that a refresh would spoil. */
function whyHeld() {
  if (isPaused) return "Paused";
  if (drag || getSelection()?.type === "Range") return "Held for a selection";
  if (document.querySelector("td :checked")) return "Held for ticks";
  const isOnRow = document.querySelector(".moving tbody:hover, .moving tbody:focus-within");
  return isOnRow ? "Held for this row" : null;
}

async function refresh() {
  if (!document.hidden && !whyHeld()) await update(true);
  showAge();
  scheduleRefresh();
}

function showAge() {
  const [button, age] = [byId("pause"), Math.round((Date.now() - updatedAt) / 1000)];
  if (!button) return;
  button.textContent = whyHeld() ?? (age > OLD ? `${age} s old` : "Live");
  button.ariaPressed = String(isPaused);
  button.classList.toggle("old", button.textContent !== "Live");
}

/** @param {boolean} isRefresh */
async function update(isRefresh) {
  const answers = await fetchAgain(isRefresh).then(
    () => true,
    () => false,
  );
  byId("offline")?.toggleAttribute("hidden", answers);
}

/** @param {boolean} isRefresh */
async function fetchAgain(isRefresh) {
  const [address, signal] = [location.href, AbortSignal.timeout(30000)];
  const response = await fetch(address, { headers: isRefresh ? { "X-Refresh": "1" } : {}, signal });
  if (response.redirected) return location.reload();
  // The console has too many other views to refresh, and this one has its turn later.
  if (response.status === 204) return;
  const page = await pageOf(response);
  const [old, fresh] = [byId("main"), page.getElementById("main")];
  if (!old || !fresh) throw new Error("the answer is not a page");
  if (address !== location.href || (isRefresh && whyHeld())) return;
  document.title = page.title;
  morph(old, fresh);
  updatedAt = Date.now();
}

function scheduleRefresh() {
  const millis = Number(byId("main")?.dataset.refresh);
  if (millis > 0) setTimeout(refresh, millis);
}

// Forms

/** @param {HTMLFormElement} form */
const fieldsOf = (form) => new URLSearchParams([...new FormData(form)].map((it) => it.map(String)));

/**
 * A search box or a picker takes effect as it changes. A preview goes once its fields have changed.
 * @param {Event} event
 */
function followFields(event) {
  const form = near(event, "form");
  if (!(form instanceof HTMLFormElement)) return;
  if (form.matches(".filters")) byId("preview")?.replaceChildren("Press Preview again.");
  if (!form.matches(".instant")) return;
  history.replaceState(history.state, "", `?${fieldsOf(form)}`);
  update(false);
}

/** @param {SubmitEvent} event */
async function submitInPlace(event) {
  const [form, button] = [event.target, event.submitter];
  const failure = form instanceof HTMLFormElement && form.querySelector(".failure");
  if (!failure) return;
  event.preventDefault();
  const body = fieldsOf(form);
  button?.toggleAttribute("disabled", true);
  try {
    // The header has the console name the next page, whose notice is shown only once.
    const headers = { "X-In-Place": "1" };
    const response = await fetch(form.action, { method: "POST", body, headers });
    const next = response.headers.get("X-Location");
    if (next) return location.assign(next);
    const page = await pageOf(response);
    failure.replaceChildren(...(page.querySelector(".cause") ?? page.body).childNodes);
  } catch {
    failure.textContent = "The console did not answer, so the change may or may not have been made.";
  } finally {
    button?.toggleAttribute("disabled", false);
  }
  failure.removeAttribute("hidden");
}

/**
 * Keeps the boxes for this page and for all pages in step with those of the rows.
 * @param {Event} event
 */
function tick({ target }) {
  if (!(target instanceof HTMLInputElement) || !target.form?.matches(".ticks")) return;
  const [page, all, ...rows] = target.form.querySelectorAll("input");
  if (target === page || target === all) {
    for (const box of rows) box.checked = target.checked;
  }
  page.checked = rows.every((box) => box.checked);
  all.checked &&= page.checked;
  page.setCustomValidity("");
}

/** @param {SubmitEvent} event */
function requireTicks(event) {
  const box = near(event, ".ticks:not(:has(:checked))")?.querySelector("input");
  if (!box) return;
  event.preventDefault();
  box.setCustomValidity("Tick some dead letters first.");
  box.reportValidity();
}

// Charts

/** @param {PointerEvent} event */
function showTip(event) {
  const words = near(event, "[data-tip]")?.dataset.tip;
  const tip = byId("tip") ?? document.body.appendChild(document.createElement("div"));
  Object.assign(tip, { id: "tip", hidden: !words, textContent: words });
  const fits = event.clientX + 16 + tip.offsetWidth < root.clientWidth;
  tip.style.left = `${Math.max(0, event.clientX + (fits ? 16 : -16 - tip.offsetWidth))}px`;
  tip.style.top = `${event.clientY + 12}px`;
}

/**
 * How far along the heat map's time axis a pointer is, from 0 to 1.
 * @param {HTMLElement} map
 * @param {number} x
 */
function shareAt(map, x) {
  const { left, width } = (map.querySelector("svg") ?? map).getBoundingClientRect();
  return Math.min(1, Math.max(0, (x - left) / width));
}

/** @param {PointerEvent} event */
function beginDrag(event) {
  const map = near(event, "#heat-map");
  const marks = map?.querySelector("svg svg");
  if (!map || !marks || event.button !== 0) return;
  const mark = marks.appendChild(document.createElementNS(marks.namespaceURI, "rect"));
  mark.setAttribute("class", `chosen ${event.shiftKey ? "second" : "first"}`);
  mark.setAttribute("height", "100%");
  drag = { map, mark, start: event.clientX };
}

/** @param {PointerEvent} event */
function continueDrag(event) {
  if (!drag) return;
  const [one, other] = [shareAt(drag.map, drag.start), shareAt(drag.map, event.clientX)];
  drag.mark.setAttribute("x", `${Math.min(one, other) * 100}%`);
  drag.mark.setAttribute("width", `${Math.abs(one - other) * 100}%`);
}

/** @param {PointerEvent} event */
function endDrag(event) {
  if (!drag) return;
  const { map, start, mark } = drag;
  drag = null;
  mark.remove();
  if (event.type === "pointercancel" || Math.abs(event.clientX - start) < LEAST_DRAG) return;
  const [from, to] = [Number(map.dataset.from), Number(map.dataset.to)];
  const seconds = [start, event.clientX].map((x) => (from + shareAt(map, x) * (to - from)) / 1000);
  const text = (/** @type {number} */ it) => new Date(it * 1000).toISOString().replace(".000", "");
  const [address, prefix] = [new URL(location.href), event.shiftKey ? "other_" : ""];
  address.searchParams.set(`${prefix}from`, text(Math.floor(Math.min(...seconds))));
  address.searchParams.set(`${prefix}to`, text(Math.ceil(Math.max(...seconds))));
  location.assign(address);
}

// The frame

/** @param {MouseEvent} event */
function pressButton(event) {
  const button = near(event, "button");
  if (button?.id === "pause") {
    isPaused = !isPaused;
    history.replaceState({ isPaused }, "");
    showAge();
  } else if (button?.id === "theme") {
    const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark;
    root.dataset.theme = isDark ? "light" : "dark";
    localStorage.setItem("theme", root.dataset.theme);
  }
}

/** @param {KeyboardEvent} event */
function jumpToSearch(event) {
  const box = document.querySelector("input[type=search]");
  if (event.key !== "/" || near(event, "input, textarea") || !(box instanceof HTMLElement)) return;
  event.preventDefault();
  box.focus();
}

function start() {
  const address = new URL(location.href);
  if (address.searchParams.has("done")) {
    address.searchParams.delete("done");
    history.replaceState(null, "", address);
  }
  showAge();
  scheduleRefresh();
}

addEventListener("DOMContentLoaded", start);
addEventListener("submit", submitInPlace);
addEventListener("submit", requireTicks);
addEventListener("input", followFields);
addEventListener("change", tick);
addEventListener("click", pressButton);
addEventListener("keydown", jumpToSearch);
addEventListener("pointermove", showTip);
addEventListener("pointerdown", beginDrag);
addEventListener("pointermove", continueDrag);
addEventListener("pointerup", endDrag);
addEventListener("pointercancel", endDrag);
// The script is in the head for this, so that a page never flashes in the other theme.
root.dataset.theme = localStorage.getItem("theme") ?? "";
