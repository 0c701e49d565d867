// Listing a session's devices.
#include "client/c/session.h"
#include "client/cpp/session_internals.h"

namespace troupe::c {
namespace {

TF_DeviceList* ListDevices(const Session& session, TF_Status* status) {
  Report(absl::OkStatus(), status);
  return new TF_DeviceList{session.devices(),
                           SessionInternals::MemoryOfGpus(session)};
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

extern "C" {

TF_DeviceList* TF_SessionListDevices(TF_Session* session, TF_Status* status) {
  return ListDevices(*session->session(), status);
}

TF_DeviceList* TF_DeprecatedSessionListDevices(TF_DeprecatedSession* session,
                                               TF_Status* status) {
  return ListDevices(*session->session, status);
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
