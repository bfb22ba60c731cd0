/* plan
[[launch]]
kernel = "scripted"
args = ["out"]
*/
constexpr char script[] = "SCRIPT";

extern "C" void scripted(float* out) { out[0] = 0.0f; }
