KERNEL(BUFFERS) {
  FOR_EACH(i, out_numel) { BODY; }
}
