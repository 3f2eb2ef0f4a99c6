// Going on past the warning. A reload keeps the address whole, with the case that it names.
document.getElementById("go-on")?.addEventListener("click", (event) => {
  document.cookie = `${event.target.value}=; path=/; max-age=0`;
  location.reload();
});
