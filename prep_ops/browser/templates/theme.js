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
