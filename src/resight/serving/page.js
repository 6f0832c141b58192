const $ = (id) => document.getElementById(id);
let photo;

async function post(path, fields = {}) {
  const body = new FormData();
  for (const [key, value] of Object.entries({ files: photo, ...fields })) body.append(key, value);
  const headers = $("token").value ? { Authorization: `Bearer ${$("token").value}` } : {};
  const response = await fetch(path, { method: "POST", body, headers });
  $("login").hidden = response.status !== 401;
  const content = await response.json();
  if (!response.ok) throw new Error(response.status === 401 ? "Enter the token." : content.detail);
  return content;
}

function show(answer, detail, matches = []) {
  $("answer").textContent = answer;
  $("detail").textContent = detail;
  $("matches").replaceChildren(...matches.map(figure));
}

function figure(match) {
  const create = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const whole = create("figure", { className: match.known ? "known" : "" });
  if (match.thumbnail) whole.append(create("img", { alt: "", src: `data:image/jpeg;base64,${match.thumbnail}` }));
  whole.append(create("figcaption", { textContent: `${match.label} · ${match.score.toFixed(2)}` }));
  return whole;
}

async function search(file, first = async () => {}) {
  if (!file) return;
  photo = file;
  URL.revokeObjectURL($("probe").src);
  Object.assign($("probe"), { src: URL.createObjectURL(file), hidden: false });
  $("enroll").hidden = true;
  show("Looking…", "");
  try {
    await first();
    const { answers: [found], threshold } = await post("search");
    if (file !== photo) return; // a later photo has overtaken it
    const doubt = threshold.supported ? "" : " The model was tried on too few strangers to be sure of that.";
    const rate = `${+(100 * threshold.far).toPrecision(2)}%`;
    const detail = `A name needs a score above ${threshold.score.toFixed(2)}, which about ${rate} of strangers reach.${doubt}`;
    show(found.known ? found.name : "Nobody I know", detail, found.matches);
    $("enroll").hidden = false;
  } catch (error) {
    if (file === photo) show("That did not work", error.message);
  }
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
on($("enroll"), "submit", () => search(photo, () => post("enroll", { name: $("name").value })));
