// Keeps a page up to date, says how old it is, and makes a click apply once, to what the
// operator saw. The server checks that too; here it is kept from going astray at all.
import { markGone, morph } from "./morph.js";

const refreshEvery = 2000; // ms, as are the next two
const staleAfter = 10000;
const settleFor = 500; // nobody can have aimed at a button that has changed since

const $ = (selector, root = document) => root.querySelector(selector);
const about = (page) => $("meta[name=console]", page)?.dataset; // nothing for a proxy's page
const main = $("main");
const live = $("#live");

// Asking the server

// ask returns the answer and its page, or else in plain words what is wrong.
async function ask(url, options) {
  try {
    // The page's own address may hold the password, which fetch refuses.
    const response = await fetch(new URL(url, location.origin), options);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (about(page)) return { response, page };
    if ([401, 403].includes(response.status)) return { trouble: "Access was refused. Reload the page to sign in." };
    return { trouble: `The process does not answer: status ${response.status} came in its place.` };
  } catch {
    return { trouble: "The process does not answer." };
  }
}

// Refreshing

let shownAt = Date.now() - about(document).age; // when what is shown was read
let waiting = null; // a later page that is held back
let trouble = "";
let turns = 0;
let acting = false;

// refresh shows the page as it is now. After an action, pressed is its button.
async function refresh(pressed) {
  const turn = ++turns;
  const askedAt = Date.now();
  const signal = AbortSignal.timeout(Number(about(document).patience));
  const answer = await ask(location.pathname + location.search, { signal });
  if (turn !== turns) return;
  trouble = answer.trouble ?? "";
  if (answer.page) {
    waiting = { page: answer.page, readAt: askedAt - about(answer.page).age };
    morph($("#program"), $("#program", answer.page));
    if (pressed && reasonToHold()) showRowOf(pressed, answer.page);
  }
  $("#freshness").dataset.askedAt = askedAt;
  update();
}

function showWaiting() {
  if (about(waiting.page).assets !== about(document).assets && !document.activeElement.matches("input")) {
    location.reload(); // a deploy has changed the script or the style
  }
  changing(() => morph(main, $("main", waiting.page)));
  document.title = waiting.page.title;
  shownAt = waiting.readAt;
  waiting = null;
}

// update shows the waiting page unless it must be held back, and says how things stand.
function update() {
  const held = waiting && reasonToHold();
  if (waiting && !held) showWaiting();

  const age = Date.now() - shownAt;
  const stale = Boolean(trouble) || age > staleAfter;
  const standing = trouble ? "No contact" : held || (!live.checked ? "Not refreshed" : stale ? "Waiting" : "Live");
  document.body.toggleAttribute("data-stale", stale);
  $("#freshness").dataset.level = trouble ? "bad" : standing === "Live" ? "good" : "warn";
  setText($("#freshness"), `${standing}, ${brief(age)} old`);
  $("#contact").hidden = !trouble;
  setText($("#contact p"), trouble && `${trouble} This page is from ${new Date(shownAt).toISOString().slice(11, 19)} UTC.`);
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function brief(ms) {
  const seconds = Math.max(Math.floor(ms / 1000), 0);
  if (seconds < 120) return `${seconds}s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)}m` : `${Math.floor(seconds / 3600)}h`;
}

// showRowOf changes only the row that was acted on, so that no other takes its place.
// A button that is in no row is about the whole page.
function showRowOf(button, page) {
  const row = button.closest("li[data-key]");
  if (!row) return showWaiting();
  const keys = [];
  for (let element = row; element !== main; element = element.parentElement) {
    if (element.dataset.key !== undefined) keys.unshift(`[data-key="${CSS.escape(element.dataset.key)}"]`);
  }
  const fresh = $(keys.join(" "), page);
  changing(() => (fresh ? morph(row, fresh) : markGone(row)));
}

// Holding still

let pointedAt = null; // by a mouse or a pen; a finger rests nowhere
let pressing = false;

function reasonToHold() {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(main, true)) return "Held for your selection";
  if (pointedAt?.closest("[data-hold]")) return "Held under the pointer";
  return pressing ? "Held for your click" : "";
}

addEventListener("pointerover", (event) => (pointedAt = event.pointerType === "touch" ? null : event.target));
addEventListener("pointerout", (event) => (pointedAt = event.relatedTarget));
addEventListener("pointerdown", () => (pressing = true));
addEventListener("keydown", (event) => {
  if (!event.target.matches("button")) return;
  if (event.key === " ") pressing = true;
  if (event.key === "Enter" && event.repeat) event.preventDefault(); // each repeat would be a click
});
for (const type of ["pointerup", "pointercancel", "contextmenu", "keyup", "blur"]) {
  addEventListener(type, () => (pressing = false));
}

// Keeping clicks from going astray

const unsettled = new Map(); // each button that has just changed, and whether its meaning has
let settling;

// changing notes which buttons a change moves, or makes do something else.
function changing(change) {
  const buttons = () => [...main.querySelectorAll("button[formaction]")];
  const look = (button) => ({ action: button.getAttribute("formaction"), box: button.getBoundingClientRect() });
  const before = new Map(buttons().map((button) => [button, look(button)]));
  change();
  for (const button of buttons()) {
    const [was, is] = [before.get(button), look(button)];
    if (was?.action !== is.action) unsettle(button, true);
    else if (Math.hypot(was.box.x - is.box.x, was.box.y - is.box.y) > 4) unsettle(button, false);
  }
}

function unsettle(button, inMeaning) {
  unsettled.set(button, inMeaning || unsettled.get(button));
  document.body.toggleAttribute("data-settling", true);
  clearTimeout(settling);
  settling = setTimeout(() => {
    unsettled.clear();
    document.body.toggleAttribute("data-settling", false);
  }, settleFor);
}

addEventListener("click", (event) => {
  const isSecondClick = event.detail > 1;
  if (isSecondClick && event.target.closest("aside")) event.preventDefault(); // the first brought up the message
  const button = event.target.closest("button[formaction]");
  if (!button) return;
  event.preventDefault();
  if (isSecondClick || button.ariaDisabled === "true" || button.ariaBusy === "true") return;
  const byPointer = event.detail === 1; // the focus moves along with its button
  if (acting) {
    tell("warn", "Nothing was done, as your last click is still under way.");
  } else if (unsettled.get(button) || (byPointer && unsettled.has(button))) {
    tell("warn", "Nothing was done, as the page had just changed under your click. Look, and click again.");
  } else if (!button.dataset.confirm || confirm(button.dataset.confirm)) {
    act(button);
  }
});

// Acting

async function act(button) {
  const action = button.getAttribute("formaction");
  const label = button.ariaLabel;
  acting = true;
  turns++; // a refresh that is under way is out of date
  button.ariaBusy = "true";
  button.focus({ preventScroll: true }); // which keeps its row on the page
  $("#notice").hidden = true;

  const subject = button.closest("li")?.querySelector("h3 a")?.cloneNode(true) ?? "";
  const lost = () => tell("bad", `“${label}” may have been lost: it was not confirmed. Look before you repeat it. `, subject);
  const slow = setTimeout(lost, about(document).patience);
  const answer = await ask(action, { method: "POST", signal: AbortSignal.timeout(90000) });
  clearTimeout(slow);

  const outcome = answer.page && $("#outcome", answer.page);
  if (outcome) tell(outcome.dataset.level, ...outcome.childNodes);
  else if (answer.trouble) lost();
  else if (new URL(answer.response.url).pathname !== location.pathname) location.assign(answer.response.url);
  else $("#notice").hidden = true;

  await refresh(button);
  if (answer.response?.ok && button.dataset.done && button.closest("li[data-gone]")) {
    button.textContent = button.dataset.done;
  }
  button.ariaBusy = null;
  acting = false;
}

function tell(level, ...message) {
  $("#notice").hidden = false;
  $("#notice").dataset.level = level;
  $("#notice p").replaceChildren(...message);
}

$("#notice button").addEventListener("click", () => ($("#notice").hidden = true));

// Starting

async function refreshIfWanted() {
  if (live.checked && !document.hidden && !acting) await refresh();
}

// The click that led here may be the first of two.
if ($(".bulk")) main.querySelectorAll("button[formaction]").forEach((button) => unsettle(button, true));

async function keepRefreshing() {
  for (;;) {
    await new Promise((resume) => setTimeout(resume, refreshEvery));
    await refreshIfWanted();
  }
}

const further = $("a[data-go-on]"); // of a search that has found nothing yet
if (further) location.replace(further.href);

live.parentElement.hidden = false;
document.addEventListener("visibilitychange", refreshIfWanted);
update();
setInterval(update, 250);
keepRefreshing();
