
// Selecting pictures, and deciding on them.
addEventListener("DOMContentLoaded", () => {
  const bar = document.getElementById("deciding");
  if (!bar) return;
  const boxes = [...document.querySelectorAll("input.pick")];
  const selected = () => boxes.filter((box) => box.checked);
  const say = (words) => (bar.querySelector("output").textContent = words);
  const count = () => say(selected().length ? `${selected().length} selected` : "");
  bar.hidden = !boxes.length;

  const post = async (body) => {
    const headers = { "X-Prep-Ops": "1", "Content-Type": "application/json" };
    const reply = await fetch(bar.dataset.address, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => null);
    if (reply?.status === 204) {
      sessionStorage.setItem("prep-ops-focus", boxes.indexOf(last));
      return location.reload();
    }
    const isOurs = reply?.headers.get("Content-Type")?.startsWith("text/plain");
    say(isOurs ? `Not saved: ${await reply.text()}` : "There was no answer, or you are logged out. Reload the page.");
    bar.hidden = false;
  };
  const decide = (wish) => {
    if (wish.caption && selected().some((box) => box.dataset.rows > 1))
      return say("Not saved: a picture has several captions. Open it, and choose the row to correct.");
    post({ ...wish, positions: [...new Set(selected().map((box) => +box.value))] });
  };

  let last = boxes[sessionStorage.getItem("prep-ops-focus")];
  sessionStorage.removeItem("prep-ops-focus");
  last?.focus({ preventScroll: true });
  for (const box of boxes)
    box.addEventListener("click", (event) => {
      const ends = [last, box].map((each) => boxes.indexOf(each)).sort((a, b) => a - b);
      if (event.shiftKey && last) for (const each of boxes.slice(ends[0], ends[1] + 1)) each.checked = box.checked;
      last = box;
      count();
    });
  for (const button of document.querySelectorAll("[data-wish]"))
    button.addEventListener("click", () => decide(JSON.parse(button.dataset.wish)));
  for (const button of document.querySelectorAll("[data-undo]"))
    button.addEventListener("click", () => post({ undo: button.dataset.undo }));
  for (const form of bar.querySelectorAll("form"))
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      decide(Object.fromEntries(new FormData(form)));
    });
  bar.querySelector("[name=caption]").addEventListener("focus", (event) => {
    if (selected().length === 1) event.target.value ||= selected()[0].dataset.text;
    event.target.select();
  });

  const step = (across, down) => {
    const at = boxes.indexOf(document.activeElement);
    const left = (box) => box.getBoundingClientRect().left;
    if (at < 0) return (last ?? boxes[0]).focus();
    const onward = across + down > 0 ? boxes.slice(at + 1) : boxes.slice(0, at).reverse();
    onward.find((box) => across || Math.abs(left(box) - left(boxes[at])) < 5)?.focus();
  };
  const selectAll = (checked) => (boxes.forEach((box) => (box.checked = checked)), count());
  const keys = {
    ArrowLeft: () => step(-1, 0),
    ArrowRight: () => step(1, 0),
    a: () => selectAll(true),
    Escape: () => selectAll(false),
  };
  const fromACard = { ArrowUp: () => step(0, -1), ArrowDown: () => step(0, 1) }; // Elsewhere these scroll.
  addEventListener("keydown", (event) => {
    const isOnACard = boxes.includes(event.target);
    const isTyping = !isOnACard && event.target.matches("input, select, textarea");
    const isHeldDown = event.repeat && !event.key.startsWith("Arrow");
    if (!boxes.length || isTyping || isHeldDown || event.ctrlKey || event.metaKey || event.altKey) return;
    const control = [...bar.querySelectorAll("[aria-keyshortcuts]")].find((each) => each.ariaKeyShortcuts === event.key);
    const act = keys[event.key] ?? (isOnACard && fromACard[event.key]);
    if (!act && !control) return;
    event.preventDefault();
    if (act) return act();
    if (isOnACard && !selected().length) event.target.click();
    control.matches("button") ? control.click() : control.focus();
  });
});
