// Renaming or removing a rater, after a confirmation. What was done is said on the page that follows.
document.getElementById("status").textContent = history.state?.done ?? "";
history.replaceState(null, "");

for (const dialog of document.querySelectorAll("dialog")) {
  const form = dialog.querySelector("form");
  const refusal = dialog.querySelector(".refusal");
  let rater;
  for (const button of document.querySelectorAll(`.raters [value="${dialog.id}"]`)) {
    button.onclick = () => {
      rater = dialog.querySelector("bdi").textContent = JSON.parse(button.closest("li").dataset.rater);
      refusal.textContent = "";
      form.reset();
      dialog.showModal();
    };
  }
  form.elements.cancel.onclick = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    const response = await fetch(`/raters/${dialog.id}${location.search}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ rater, ...Object.fromEntries(new FormData(form)) }),
    }).catch(() => null);
    const said = (await response?.text()) ?? dialog.dataset.unreachable;
    if (!response?.ok) return void (refusal.textContent = said);
    history.replaceState({ done: said }, "", "/raters");
    location.reload();
  };
}
