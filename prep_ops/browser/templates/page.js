// Follow Airflow's theme: the parent page's when framed, else the saved choice, else the system's.
try {
  const airflow = parent !== window && parent.document.documentElement;
  const apply = () => {
    const theme = airflow ? (airflow.classList.contains("dark") ? "dark" : "light") : localStorage.getItem("theme");
    if (theme === "dark" || theme === "light") document.documentElement.style.colorScheme = theme;
  };
  apply();
  if (airflow) new MutationObserver(apply).observe(airflow, { attributeFilter: ["class"] });
} catch {
  // A saved report may have no storage.
}

// Airflow's frame may not steer the window, and Airflow does not reload a frame whose entry is clicked again.
try {
  const frame = parent !== window && parent.document;
  const home = (event) => {
    if (event.target.closest?.('a[href$="/plugin/prep-ops"]')) location.href = document.querySelector("nav a.home").href;
  };
  if (frame) {
    frame.addEventListener("click", home);
    addEventListener("pagehide", () => frame.removeEventListener("click", home));
    addEventListener("click", (event) => {
      const link = event.target.closest("a.airflow");
      if (!link || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      Object.assign(frame.createElement("a"), { href: link.href }).click();
    });
  }
} catch {
  // Another site's frame is none of our business.
}

addEventListener("click", (event) => {
  const text = event.target.closest("button.copy")?.parentElement.querySelector("pre");
  if (!text) return;
  getSelection().selectAllChildren(text);
  if (document.execCommand("copy")) event.target.textContent = "Copied"; // navigator.clipboard needs HTTPS.
});
