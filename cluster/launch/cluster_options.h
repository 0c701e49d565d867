#ifndef TROUPE_CLUSTER_LAUNCH_CLUSTER_OPTIONS_H_
#define TROUPE_CLUSTER_LAUNCH_CLUSTER_OPTIONS_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "runtime/device/device.h"
#include "runtime/messaging/transfer_limits.h"

namespace troupe {

class CustomOps;

// Where work runs, and how this process takes part.
struct ClusterOptions {
  // "local://N", "local://ps=1,worker=2", "troupe://HOST:PORT" or "mpi://".
  // Options may follow, as in "?split=2&device=gpu". Empty: TROUPE_CLUSTER, or
  // else "local://", which is one worker in this process, or one for each GPU.
  std::string cluster;

  // These three apply to the workers in this process.
  int threads = 0;           // For each device. Zero: its share of the cores.
  int64_t memory_limit = 0;  // Bytes for each device. Zero: its share.
  std::shared_ptr<const CustomOps> custom_ops;

  // For "mpi://": the address of an MPI_Comm to use in place of MPI_COMM_WORLD.
  const void* mpi_communicator = nullptr;

  // For "troupe://": do without TLS, which is allowed only on loopback.
  // TROUPE_INSECURE=1 says the same.
  bool insecure = false;

  // A process that is silent for this long counts as lost. In a standing
  // cluster the master's value holds for all who have connected to it.
  std::chrono::milliseconds failure_timeout{10'000};
  TransferLimits transfer_limits;

  // How much this process's actors write to standard error: "debug", "info",
  // "warning", "error" or "off". Empty: TROUPE_LOG_LEVEL, or else nothing.
  std::string log_level;

  // Makes the device of each worker in this process. Null: as `device` says.
  DeviceFactory device_factory;

  // The split of the sessions and jobs that give none. Zero: that in `cluster`,
  // or else 1. A "local://" without a number has that many workers.
  int split = 0;

  // "cpu", "gpu" or "pjrt:PLUGIN.so": the device of the workers in this
  // process, and the kind that sessions and jobs which give none demand of a
  // standing cluster's. Empty: that in `cluster`, or else CPUs here and any
  // kind there. docs/accelerators.md is the guide.
  std::string device;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_LAUNCH_CLUSTER_OPTIONS_H_
