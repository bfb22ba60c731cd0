/* plan
[[launch]]
kernel = "spin"
args = ["x", "out"]
*/
extern "C" void spin(const float* x, volatile float* out) {
    for (;;) out[0] = x[0];
}
