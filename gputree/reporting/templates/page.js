for (const button of document.querySelectorAll("#sql button")) {
  button.addEventListener("click", async () => {
    const code = button.nextElementSibling;
    getSelection().selectAllChildren(code); // For Ctrl-C, if clipboard access is denied.
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = button.dataset.done;
  });
}

// Expand every branch for printing, and restore the state afterwards.
addEventListener("beforeprint", () => {
  const collapsed = [...document.querySelectorAll("#tree details:not([open])")];
  collapsed.forEach((branch) => (branch.open = true));
  const restore = () => collapsed.forEach((branch) => (branch.open = false));
  addEventListener("afterprint", restore, { once: true });
});
