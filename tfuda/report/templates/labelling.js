"use strict";
// Enlarges images, and keeps and downloads the reader's labels. Names are only ever set as text.
const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function setUpEnlarging() {
  document.body.classList.add("scripted");
  document.addEventListener("click", ({ target }) => {
    if (!target.matches(".group .photos img, #classes img")) return;
    one("#enlarged img").src = target.src;
    one("#enlarged").showModal();
  });
  addEventListener("beforeprint", () => (one("#every-class").open = true));
}

// Each image's answer by its path. Where the browser allows no storage, they last until a reload.
function openAnswers(key) {
  const answers = new Map();
  const load = () => {
    try {
      const stored = JSON.parse(localStorage.getItem(key));
      if (!stored) return;
      answers.clear();
      for (const [path, cell] of stored) answers.set(path, cell);
    } catch {}
  };
  const set = (path, cell) => {
    load(); // Another tab may have added some.
    if (cell === undefined) answers.delete(path);
    else answers.set(path, cell);
    try {
      localStorage.setItem(key, JSON.stringify([...answers]));
    } catch {}
  };
  load();
  return { get: (path) => answers.get(path), set };
}

function download(name, header, rows) {
  const quoted = (cell) => `"${cell.replaceAll('"', '""')}"`;
  // The byte order mark tells spreadsheets that it is UTF-8.
  const lines = ["\ufeff" + header, ...rows.map((row) => row.map(quoted).join(",")), ""];
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([lines.join("\r\n")], { type: "text/csv" }));
  link.download = name;
  link.click();
}

function setUpLabelling(section) {
  const answers = openAnswers(section.dataset.store);
  const [dialog, search] = [one("#labeller"), one("#search")];
  const loosely = (text) => text.normalize("NFKD").toLowerCase().replace(/[\p{M}\s_-]+/gu, "");
  const options = all("#classes li").map((item, number) => {
    const option = Object.assign(item.cloneNode(true), { id: `option-${number}`, role: "option" });
    option.addEventListener("click", () => answer(option));
    option.addEventListener("mousemove", () => highlight(option));
    return one("#options").appendChild(option);
  });
  const optionOf = new Map(options.map((option) => [option.dataset.cell, option]));
  const answerTo = (figure) => optionOf.get(answers.get(figure.dataset.path));
  let [figures, index, highlighted] = [[], 0, undefined];

  function highlight(option) {
    highlighted?.removeAttribute("aria-selected");
    highlighted = option;
    option?.setAttribute("aria-selected", "true");
    option?.scrollIntoView({ block: "nearest" });
    search.setAttribute("aria-activedescendant", option?.id ?? "");
    const example = option && one("img", option);
    if (example) one("#example").src = example.src;
    else one("#example").removeAttribute("src");
    one("#example-name").textContent = example
      ? `Training example of ${option.textContent}`
      : option ? "" : "Pick a class to see an example here";
  }

  function filter() {
    const [whole, words] = [loosely(search.value), search.value.split(/\s+/).map(loosely)];
    const name = (option) => loosely(option.textContent);
    for (const option of options) option.hidden = !words.every((word) => name(option).includes(word));
    const left = whole ? options.filter((option) => !option.hidden) : [];
    const best = left.find((o) => name(o) === whole) ?? left.find((o) => name(o).startsWith(whole));
    highlight(best ?? left[0]);
  }

  function show(position) {
    index = Math.min(Math.max(position, 0), figures.length - 1);
    one("#asked").src = one("img", figures[index]).src;
    one("#position").textContent = `Image ${index + 1} of ${figures.length}`;
    search.value = "";
    filter();
    highlight(answerTo(figures[index]));
    if (!dialog.open) dialog.showModal();
    search.focus();
  }

  function answer(option) {
    answers.set(figures[index].dataset.path, option?.dataset.cell);
    showProgress();
    if (option && index === figures.length - 1) dialog.close();
    else show(option ? index + 1 : index);
  }

  function showProgress() {
    for (const sheet of all(".sheet")) {
      const own = all("figure", sheet);
      for (const figure of own) one(".answer", figure).textContent = answerTo(figure)?.textContent ?? "";
      const done = own.filter(answerTo).length;
      one(".progress", sheet).textContent = `${done} of ${own.length} labelled`;
      one(".download", sheet).disabled = !done;
    }
  }

  search.addEventListener("input", filter);
  search.addEventListener("keydown", (event) => {
    const left = options.filter((option) => !option.hidden);
    const down = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const along = !search.value && { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (event.isComposing) return;
    if (down) highlight(left[left.indexOf(highlighted) + down] ?? highlighted);
    else if (along) show(index + along);
    else if (event.key === "Enter" && highlighted) answer(highlighted);
    else return;
    event.preventDefault();
  });
  one("#previous").addEventListener("click", () => show(index - 1));
  one("#next").addEventListener("click", () => show(index + 1));
  one("#clear").addEventListener("click", () => answer(undefined));
  one("#close").addEventListener("click", () => dialog.close());

  for (const sheet of all(".sheet")) {
    const own = all("figure", sheet);
    const open = (position) => {
      figures = own;
      show(position);
    };
    own.forEach((figure, position) => figure.addEventListener("click", () => open(position)));
    one(".controls", sheet).hidden = false;
    one(".start", sheet).addEventListener("click", () => open(own.findIndex((f) => !answerTo(f))));
    one(".download", sheet).addEventListener("click", () => {
      const rows = own.map(({ dataset: { path } }) => [path, answers.get(path) ?? ""]);
      download(sheet.dataset.file, section.dataset.header, [...rows, ...JSON.parse(sheet.dataset.given)]);
    });
  }
  showProgress();
}

setUpEnlarging();
if (one("#labelling")) setUpLabelling(one("#labelling"));
