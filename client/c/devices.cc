#include "client/c/devices.h"

#include "client/c/session.h"
#include "client/cpp/session_internals.h"
#include "cluster/launch/cluster_name.h"
#include "partition/place/device_name.h"
#include "proto/graph.pb.h"

namespace troupe::c {
namespace {

constexpr int kMostCpus = 1 << 16;

TF_DeviceList* ListDevices(const SessionBase& base, TF_Status* status) {
  Report(absl::OkStatus(), status);
  return new TF_DeviceList(base.devices.List(*base.session));
}

// Its number among the list's GPUs, which is negative for a CPU.
int GpuNumber(const TF_DeviceList& list, int index) {
  return index - (Count(list.names) - Count(list.gpu_bytes));
}

bool CheckIndex(const TF_DeviceList* list, int index, TF_Status* status) {
  const bool exists =
      list != nullptr && index >= 0 && index < Count(list->names);
  return Report(exists
                    ? absl::OkStatus()
                    : InvalidArgument("the list has no device number ", index),
                status);
}

}  // namespace

absl::Status CheckCpuCount(int cpus) {
  if (cpus < 1)
    return NotFound("device_count leaves no CPU; it must give 1 or more");
  if (cpus > kMostCpus)
    return InvalidArgument("device_count asks for ", cpus,
                           " CPUs, and the limit is ", kMostCpus);
  return absl::OkStatus();
}

absl::StatusOr<DeviceView> DeviceView::For(const TF_SessionOptions& options) {
  const std::string& cluster = options.session.cluster;
  TROUPE_ASSIGN_OR_RETURN(const ClusterName name, ClusterName::Parse(cluster));
  if (name.kind != ClusterName::Kind::kLocal) return DeviceView();
  TROUPE_RETURN_IF_ERROR(CheckCpuCount(options.cpus));
  return DeviceView{options.cpus, options.forbids_gpus,
                    !ClusterName::IsGiven(cluster)};
}

SessionOptions DeviceView::Apply(SessionOptions options) const {
  if (forbids_gpus) options.device = "cpu";
  return options;
}

void DeviceView::Translate(pb::GraphDef& graph) const {
  if (cpus == 1) return;
  const auto translate = [&](auto& nodes) {
    for (pb::NodeDef& node : nodes) {
      absl::StatusOr<DeviceName> name = DeviceName::Parse(node.device());
      if (!name.ok() || name->type.value_or("CPU") != "CPU" ||
          name->index.value_or(cpus) >= cpus)
        continue;
      name->index = 0;
      node.set_device(name->ToString());
    }
  };
  translate(*graph.mutable_node());
  for (pb::FunctionDef& function : *graph.mutable_library()->mutable_function())
    translate(*function.mutable_node_def());
}

TF_DeviceList DeviceView::List(const Session& session) const {
  TF_DeviceList list = {.gpu_bytes = SessionInternals::MemoryOfGpus(session)};
  for (const std::string& text : session.devices()) {
    DeviceName name = DeviceName::Parse(text).value_or(DeviceName());
    if (is_localhost) name.job = "localhost";
    list.names.push_back(name.ToString());
    for (int index = 1; index < cpus && name.type == "CPU"; ++index) {
      name.index = index;
      list.names.push_back(name.ToString());
    }
  }
  return list;
}

extern "C" {

TF_DeviceList* TF_SessionListDevices(TF_Session* session, TF_Status* status) {
  return ListDevices(*session, status);
}

TF_DeviceList* TF_DeprecatedSessionListDevices(TF_DeprecatedSession* session,
                                               TF_Status* status) {
  return ListDevices(*session, status);
}

void TF_DeleteDeviceList(TF_DeviceList* list) { delete list; }

int TF_DeviceListCount(const TF_DeviceList* list) { return Count(list->names); }

const char* TF_DeviceListName(const TF_DeviceList* list, int index,
                              TF_Status* status) {
  return CheckIndex(list, index, status) ? list->names[index].c_str() : nullptr;
}

const char* TF_DeviceListType(const TF_DeviceList* list, int index,
                              TF_Status* status) {
  if (!CheckIndex(list, index, status)) return nullptr;
  return GpuNumber(*list, index) < 0 ? "CPU" : "GPU";
}

int64_t TF_DeviceListMemoryBytes(const TF_DeviceList* list, int index,
                                 TF_Status* status) {
  if (!CheckIndex(list, index, status)) return -1;
  const int gpu = GpuNumber(*list, index);
  return gpu < 0 ? 0 : list->gpu_bytes[gpu];
}

uint64_t TF_DeviceListIncarnation(const TF_DeviceList* list, int index,
                                  TF_Status* status) {
  CheckIndex(list, index, status);
  return 0;
}

}  // extern "C"
}  // namespace troupe::c
