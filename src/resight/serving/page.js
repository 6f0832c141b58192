const $ = (id) => document.getElementById(id);
let photo;

// The printed link holds the token. It is kept for this tab, and out of the address bar.
const linked = new URLSearchParams(location.search).get("token");
if (linked) sessionStorage.token = linked;
history.replaceState(null, "", location.pathname);
$("token").value = sessionStorage.token ?? "";

async function post(path, fields = {}) {
  const body = new FormData();
  for (const [key, value] of Object.entries({ files: photo, ...fields })) body.append(key, value);
  const headers = $("token").value ? { Authorization: `Bearer ${$("token").value}` } : {};
  const response = await fetch(path, { method: "POST", body, headers });
  $("login").hidden = response.status !== 401;
  const isPicture = response.headers.get("Content-Type") === "image/jpeg";
  const content = await (isPicture ? response.blob() : response.json());
  if (response.ok) return content;
  const message = response.status === 401 ? "Open the link that resight printed, or enter its token." : content.detail;
  throw Object.assign(new Error(message), { known: content.known });
}

const ADVICE = {
  match: "A match.",
  unsure: "Compare the photo with these candidates. Choose one to fill in its name, or type a new one.",
  unknown: "It does not seem to be anyone in the gallery. These are the nearest.",
};

function show(answer, detail, candidates = [], isMatch = false) {
  $("answer").textContent = answer;
  $("detail").textContent = detail;
  $("why").hidden = true;
  $("matches").replaceChildren(...candidates.map((each, rank) => card(each, isMatch && !rank)));
}

function card({ name, probability, id, thumbnail }, isMatch) {
  const create = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const whole = create("button", { className: isMatch ? "known" : "", onclick: () => ($("name").value = name) });
  if (thumbnail) whole.append(create("img", { alt: "", src: `data:image/jpeg;base64,${thumbnail}` }));
  whole.append(`${name} · ${Math.min(99, Math.round(100 * probability))}%`);
  const why = create("a", { href: "#why", textContent: "Show why", ariaLabel: `Show why: ${name}` });
  on(why, "click", () => explain(name, id));
  const both = create("div", {});
  both.append(whole, thumbnail ? why : "");
  return both;
}

async function explain(name, id) {
  const file = photo;
  try {
    const picture = await post(`why?id=${id}`);
    if (file !== photo) return;
    URL.revokeObjectURL($("why").src);
    const alt = `Your photo and one of ${name}, with their matching points joined`;
    Object.assign($("why"), { src: URL.createObjectURL(picture), alt, hidden: false });
  } catch (error) {
    $("detail").textContent = error.message;
  }
}

async function search(file, first = async () => {}) {
  if (!file) return;
  photo = file;
  URL.revokeObjectURL($("probe").src);
  Object.assign($("probe"), { src: URL.createObjectURL(file), hidden: false });
  $("enroll").hidden = $("question").hidden = true;
  show("Looking…", "");
  try {
    await first();
    const { answers: [found] } = await post("search");
    if (file !== photo) return; // a later photo has overtaken it
    const title = { match: found.name, unsure: "Not sure", unknown: "Nobody I know" }[found.decision];
    show(title, ADVICE[found.decision], found.candidates, found.known);
    $("name").value = "";
    $("enroll").hidden = false;
  } catch (error) {
    if (file !== photo) return;
    if (error.known === undefined) show("That did not work", error.message);
    else ask(error.known, $("name").value);
  }
}

function ask(known, typed) {
  show(`Is “${typed}” the same as “${known}”?`, "The photo is not enrolled yet.");
  $("same").textContent = `Yes, enrol as ${known}`;
  $("other").textContent = `No, ${typed} is someone else`;
  $("question").hidden = false;
}

function enroll(answer = {}) {
  search(photo, () => post("enroll", { name: $("name").value, ...answer }));
}

function on(target, kind, act) {
  target.addEventListener(kind, (event) => {
    event.preventDefault();
    act(event);
  });
}

$("probe").onerror = () => ($("probe").hidden = true);
on(document, "dragover", () => {});
on(document, "drop", (event) => search(event.dataTransfer.files[0]));
on($("photo"), "change", (event) => search(event.target.files[0]));
on($("login"), "submit", () => search(photo));
on($("enroll"), "submit", () => enroll());
on($("same"), "click", () => enroll({ similar_names: "merge" }));
on($("other"), "click", () => enroll({ similar_names: "keep" }));
