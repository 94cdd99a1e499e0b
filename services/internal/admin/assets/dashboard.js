// Refreshes the page in place, and keeps the keyboard's focus where it was.
const notice = document.getElementById("notice");
const away = "This process does not answer. What is shown may be out of date.";
let pressing = false;
let latest = 0;

async function load(url, options) {
  const turn = ++latest;
  try {
    const response = await fetch(new URL(url, location.origin), options);
    const text = await response.text();
    if (!response.ok) {
      notice.textContent = text;
      return;
    }
    if (options || notice.textContent === away) notice.textContent = "";
    if (turn === latest && !pressing) show(new DOMParser().parseFromString(text, "text/html"));
  } catch {
    notice.textContent = away;
  }
}

function show(page) {
  const focused = document.activeElement;
  const section = focused.closest("section")?.id;
  document.querySelector("main").replaceWith(page.querySelector("main"));
  if (section) {
    const target = document.getElementById(focused.id) ?? document.querySelector(`#${section} h2`);
    target.focus({ preventScroll: true });
  }
}

addEventListener("submit", (event) => {
  event.preventDefault();
  const button = event.submitter;
  if (button.dataset.confirm && !confirm(button.dataset.confirm)) return;
  load(button.getAttribute("formaction") ?? event.target.getAttribute("action"), { method: "POST" });
});

// A button that is replaced between down and up gets no click.
addEventListener("pointerdown", () => (pressing = true));
for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => (pressing = false));

(async () => {
  for (;;) {
    await new Promise((resume) => setTimeout(resume, 2000));
    if (document.getElementById("live").checked && !document.hidden && getSelection().isCollapsed) await load("/");
  }
})();
