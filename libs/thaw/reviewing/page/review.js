// The next task is shown only when the server has stored the answer to this one.

const byId = (id) => document.getElementById(id);
let name = sessionStorage.getItem("reviewer");
let view = null;
let isBusy = false;

async function send(path, more = {}) {
  if (isBusy) return;
  isBusy = true;
  let problem = "The server did not confirm that. Try again when it is running.";
  try {
    const response = await fetch(path, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ name, is_automated: navigator.webdriver === true, ...more }),
    });
    const body = await response.json();
    if (response.ok) [view, problem] = [body, ""];
    else if (typeof body.detail === "string") problem = body.detail;
  } catch {
    // `problem` says so.
  }
  isBusy = false;
  byId("error").textContent = problem;
  byId("error").hidden = !problem;
  draw();
}

function answer(key) {
  if (view?.task) send("answer", { task: view.task, key });
}

function undo() {
  if (view?.last) send("undo", { task: view.last });
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children); // strings become text, never markup
  return made;
}

function contents({ title, image }) {
  const text = element("span", { className: "title" }, title);
  const onerror = (event) => event.target.remove();
  return image ? [element("img", { src: image, alt: "", onerror }), text] : [text];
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
  byId("undo").disabled = !view.last;
  if (!view.task) return;
  const [source, ...candidates] = view.items;
  byId("source").replaceChildren(...contents(source));
  byId("candidates").replaceChildren(
    ...candidates.map((item, place) => {
      const properties = { className: "card", onclick: once(() => answer(place + 1)) };
      return element("button", properties, element("kbd", {}, place + 1), ...contents(item));
    }),
  );
}

// The second click of a double click would land on a task that nobody has read.
function once(action) {
  return (event) => event.detail < 2 && action();
}

byId("start").onsubmit = (event) => {
  event.preventDefault();
  name = byId("name").value.trim();
  sessionStorage.setItem("reviewer", name);
  send("next");
};
byId("leave").onclick = () => {
  sessionStorage.removeItem("reviewer");
  view = null;
  draw();
};
byId("none").onclick = once(() => answer(0));
byId("undo").onclick = undo;
document.onkeydown = (event) => {
  if (!view || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (/^[0-4]$/.test(event.key)) answer(Number(event.key));
  if (["u", "U", "Backspace"].includes(event.key)) undo();
};

if (name) send("next");
else draw();
