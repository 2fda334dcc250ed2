// oneDNN and ZeroMQ are not built with TSan, so it cannot see the atomics with which they hand memory between threads.
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming): TSan's name
extern "C" __attribute__((visibility("default"))) const char* __tsan_default_suppressions() {
  return "race:libdnnl.so\nrace:libzmq.so\n";
}
