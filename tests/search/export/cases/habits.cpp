/* plan
[[launch]]
kernel = "habits"
args = ["x", "out"]
*/
extern "C" void habits(const float* x, float* y) {
    for (long long i = 0; i < x_numel; ++i) y[i] = (x[i] * 3 + 1) * 5 * scale;
}
