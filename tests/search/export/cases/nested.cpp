/* plan
[[launch]]
kernel = "nested"
args = ["x", "gain", "out0", "out1"]
*/
extern "C" void nested(const float* x, const float* gain, float* y, long long* positive) {
    *positive = 0;
    for (long long i = 0; i < x_numel; ++i) {
        y[i] = x[i] * gain[i] + 3;
        *positive += x[i] > 0;
    }
}
