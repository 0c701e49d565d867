#ifndef TROUPE_TESTS_SUPPORT_CPU_PLUGIN_H_
#define TROUPE_TESTS_SUPPORT_CPU_PLUGIN_H_

#include <string>

#include "runtime/pjrt/find_plugin.h"

namespace troupe {

// The value of the option `device` by which the CPU plug-in stands in for a
// GPU.
inline std::string CpuPluginDevice() {
  return "pjrt:" + FindCpuPlugin().value();
}

}  // namespace troupe

#endif  // TROUPE_TESTS_SUPPORT_CPU_PLUGIN_H_
