#ifndef TROUPE_TESTS_SUPPORT_CPU_PLUGIN_H_
#define TROUPE_TESTS_SUPPORT_CPU_PLUGIN_H_

#include <cstdlib>
#include <string>

#include "runtime/pjrt/find_plugin.h"

namespace troupe {

// The value of the option `device` by which the CPU plug-in stands in for a
// GPU. The tests of tests/gpu put a real one in its place, by naming it in
// TROUPE_TEST_DEVICE.
inline std::string CpuPluginDevice() {
  if (const char* device = std::getenv("TROUPE_TEST_DEVICE")) return device;
  return "pjrt:" + FindCpuPlugin().value();
}

}  // namespace troupe

#endif  // TROUPE_TESTS_SUPPORT_CPU_PLUGIN_H_
