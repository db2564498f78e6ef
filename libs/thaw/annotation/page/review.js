// The next task is shown only when the server has stored the answer to this one.

// Nobody reads a task this fast, so input that comes sooner was meant for the one before.
const READING_MS = 600;
const PATIENCE_MS = 2000;
const UNCONFIRMED = "The server did not confirm that. Try again when it is running.";
const HUNG =
  "The server is not answering, so that is not saved yet. This page goes on as soon as it " +
  "answers. If it does not, restart thaw review.";
const REPLACED = "That replaced your earlier answer to the same task.";

const byId = (id) => document.getElementById(id);
let name = sessionStorage.getItem("reviewer");
let view = null;
let pending = false; // whether a request is open
let justDid = null; // the last request's path, until READING_MS after it ended
let readingTimer;

const canAnswer = () => Boolean(view?.task) && !pending && !justDid;
const canUndo = () => Boolean(view?.last) && !pending && [null, "answer"].includes(justDid);

// A slow request is never given up: it could still arrive, and overwrite a later answer.
async function send(path, more = {}) {
  if (pending) return;
  pending = true;
  drawControls();
  const hungTimer = setTimeout(() => tell(HUNG), PATIENCE_MS);
  const reply = await post(path, more);
  clearTimeout(hungTimer);
  clearTimeout(readingTimer);
  [pending, justDid] = [false, path];
  readingTimer = setTimeout(() => {
    justDid = null;
    drawControls();
  }, READING_MS);
  if (reply.view) {
    view = reply.view;
    tell(view.replaced ? REPLACED : "", "note");
    draw();
  } else {
    // The answer may have been stored all the same, so it is the one for Undo to take back.
    if (path === "answer") view.last = view.task;
    tell(reply.problem);
    if (view) drawControls();
    else draw();
  }
}

async function post(path, more) {
  try {
    const response = await fetch(path, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ name, is_automated: navigator.webdriver === true, ...more }),
    });
    const body = await response.json();
    if (response.ok) return { view: body };
    return { problem: typeof body.detail === "string" ? body.detail : UNCONFIRMED };
  } catch {
    return { problem: UNCONFIRMED };
  }
}

function answer(key) {
  if (canAnswer()) send("answer", { task: view.task, key });
}

function undo() {
  if (canUndo()) send("undo", { task: view.last });
}

function tell(text, className = "problem") {
  Object.assign(byId("message"), { textContent: text, hidden: !text, className });
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children); // strings become text, never markup
  return made;
}

function contents(item) {
  const lines = ["title", "details", "description"]
    .filter((part) => item[part])
    .map((part) => element("span", { className: part, dir: "auto" }, item[part]));
  const text = element("span", { className: "text" }, ...lines);
  const onerror = (event) => event.target.remove();
  return item.image ? [element("img", { src: item.image, alt: "", onerror }), text] : [text];
}

function draw() {
  byId("start").hidden = Boolean(view);
  byId("status").hidden = !view;
  byId("task").hidden = !view?.task;
  byId("finished").hidden = !view || Boolean(view.task);
  if (!view) return byId("name").focus();
  Object.assign(byId("bar"), { max: view.total || 1, value: view.done });
  byId("count").textContent = `${view.done} of ${view.total}`;
  byId("leave").textContent = name;
  if (view.task) drawTask(view.items);
  drawControls();
  // A button that kept the focus would be pressed again by Space or Enter.
  byId(view.task ? "source" : "finished").focus({ preventScroll: true });
  scrollTo(0, 0);
}

function drawTask([source, ...candidates]) {
  byId("source").replaceChildren(...contents(source));
  byId("candidates").replaceChildren(
    ...candidates.map((item, place) => {
      const properties = { className: "card", onclick: once(() => answer(place + 1)) };
      return element("button", properties, element("kbd", {}, place + 1), ...contents(item));
    }),
  );
}

function drawControls() {
  for (const button of byId("task").querySelectorAll("button")) button.disabled = !canAnswer();
  byId("undo").disabled = !canUndo();
  byId("leave").disabled = pending;
}

// A double click can be set to take longer than READING_MS.
function once(action) {
  return (event) => event.detail < 2 && action();
}

byId("start").onsubmit = (event) => {
  event.preventDefault();
  if (pending) return;
  name = byId("name").value.trim();
  sessionStorage.setItem("reviewer", name);
  send("next");
};
byId("leave").onclick = () => {
  sessionStorage.removeItem("reviewer");
  view = null;
  tell("");
  draw();
};
byId("none").onclick = once(() => answer(0));
byId("undo").onclick = once(undo);
// Only Tab gives a button the focus.
document.onmousedown = (event) => {
  if (event.target.closest("button")) event.preventDefault();
};
document.onkeydown = (event) => {
  if (!view || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (/^[0-4]$/.test(event.key)) answer(Number(event.key));
  if (["u", "U", "Backspace"].includes(event.key)) undo();
};

if (name) send("next");
else draw();
