// The launch form. A preset fills in several fields, and shows as pressed while they still hold its values.
const buttons = [...document.querySelectorAll("[data-preset]")];
const { form } = buttons[0];
const valuesOf = (button) => [...new URLSearchParams(button.dataset.preset)];

function mark() {
  for (const button of buttons) {
    button.ariaPressed = valuesOf(button).every(([name, value]) => form.elements[name].value === value);
  }
}

for (const button of buttons) {
  button.addEventListener("click", () => {
    for (const [name, value] of valuesOf(button)) form.elements[name].value = value;
    form.dispatchEvent(new Event("input"));
  });
}
form.addEventListener("input", mark);
mark();

// After Back, the browser restores what was chosen into a page that was made for the default operator and device.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) return;
  setTimeout(() => {
    const restored = [form.elements.operator, form.elements.device].find((select) => !select.selectedOptions[0]?.defaultSelected);
    restored?.dispatchEvent(new Event("change"));
    form.dispatchEvent(new Event("input"));
  });
});
