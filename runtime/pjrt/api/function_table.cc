#include "runtime/pjrt/api/function_table.h"

#include <dlfcn.h>
#include <glob.h>

#include <atomic>
#include <filesystem>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "runtime/pjrt/latch.h"

namespace troupe {
namespace {

// From this version on, a plug-in accepts argument structs of other sizes than
// its own, and has every function that Troupe needs.
constexpr int kLeastMinorVersion = 54;

absl::Status CheckVersion(const PJRT_Api* api, const std::string& path) {
  if (api == nullptr ||
      api->struct_size < PJRT_STRUCT_SIZE(PJRT_Api, pjrt_api_version) ||
      api->pjrt_api_version.struct_size < PJRT_Api_Version_STRUCT_SIZE)
    return FailedPrecondition("the plug-in ", path,
                              " gives no version of PJRT; use a newer one");
  const PJRT_Api_Version& version = api->pjrt_api_version;
  if (version.major_version != PJRT_API_MAJOR ||
      version.minor_version < kLeastMinorVersion)
    return FailedPrecondition(
        "the plug-in ", path, " has version ", version.major_version, ".",
        version.minor_version, " of PJRT; use one with ", PJRT_API_MAJOR, ".",
        kLeastMinorVersion, " or a later ", PJRT_API_MAJOR, ".x");
  // This is the last in the table of those that are called unasked.
  if (!TROUPE_PJRT_HAS(api, PJRT_Buffer_ReadyEvent))
    return FailedPrecondition("the table of the plug-in ", path, " has only ",
                              api->struct_size,
                              " bytes, too few for its version; use another");
  return absl::OkStatus();
}

// A plug-in from PyPI finds NVIDIA's libraries beside it. But cuDNN opens the
// run-time compiler by its bare name, which works only if it is already loaded.
void PreloadRunTimeCompiler(const std::string& plugin) {
  const std::string pattern = std::filesystem::path(plugin).parent_path() /
                              "../../nvidia/*/lib/libnvrtc.so.*";
  glob_t found = {};
  if (glob(pattern.c_str(), 0, nullptr, &found) == 0)
    dlopen(found.gl_pathv[found.gl_pathc - 1], RTLD_NOW | RTLD_LOCAL);
  globfree(&found);
}

}  // namespace

absl::StatusOr<FunctionTable> FunctionTable::Load(const std::string& path) {
  // A plug-in cannot be unloaded, since it starts threads that it never ends.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    return FailedPrecondition("cannot load the PJRT plug-in ", path, ": ",
                              dlerror(), "; give the path of a plug-in's .so");
  const auto get_api =
      reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  if (get_api == nullptr)
    return FailedPrecondition(path,
                              " is no PJRT plug-in, as it lacks GetPjrtApi; "
                              "give the path of one, such as xla_cpu_pjrt.so");
  const FunctionTable table(get_api());
  TROUPE_RETURN_IF_ERROR(CheckVersion(table.api_, path));
  TROUPE_PJRT_ARGS(PJRT_Plugin_Initialize, args);
  TROUPE_RETURN_IF_ERROR(
      Annotate(table.Check(table->PJRT_Plugin_Initialize(&args)),
               absl::StrCat("the plug-in ", path, " cannot start")));
  if (table.DrivesGpus()) PreloadRunTimeCompiler(path);
  return table;
}

bool FunctionTable::DrivesGpus() const {
  for (const PJRT_Extension_Base* extension = api_->extension_start;
       extension != nullptr; extension = extension->next) {
    if (extension->type == PJRT_Extension_Type_Gpu_Custom_Call) return true;
  }
  return false;
}

absl::Status FunctionTable::Check(PJRT_Error* error) const {
  if (error == nullptr) return absl::OkStatus();
  TROUPE_PJRT_ARGS(PJRT_Error_GetCode, code);
  code.error = error;
  code.code = PJRT_Error_Code_UNKNOWN;
  api_->PJRT_Error_GetCode(&code);
  TROUPE_PJRT_ARGS(PJRT_Error_Message, message);
  message.error = error;
  api_->PJRT_Error_Message(&message);
  // PJRT's codes are Abseil's.
  absl::Status status(static_cast<absl::StatusCode>(code.code),
                      {message.message, message.message_size});
  TROUPE_PJRT_ARGS(PJRT_Error_Destroy, destroy);
  destroy.error = error;
  api_->PJRT_Error_Destroy(&destroy);
  return status;
}

absl::Status FunctionTable::Await(PJRT_Event* event,
                                  const StopSignal* stop) const {
  if (event == nullptr) return absl::OkStatus();
  const absl::Cleanup free_event = [&] { Free(event); };
  if (stop == nullptr) {
    TROUPE_PJRT_ARGS(PJRT_Event_Await, args);
    args.event = event;
    return Check(api_->PJRT_Event_Await(&args));
  }
  const auto latch = std::make_shared<Latch>();
  TROUPE_RETURN_IF_ERROR(WhenReady(event, [latch](absl::Status outcome) {
    latch->Open(std::move(outcome));
  }));
  return latch->Await(*stop);
}

absl::Status FunctionTable::WhenReady(
    PJRT_Event* event, std::function<void(absl::Status)> done) const {
  struct Listener {
    FunctionTable table;
    std::function<void(absl::Status)> done;
    // The plug-in orders the two threads, but out of ThreadSanitizer's sight.
    std::atomic<bool> is_handed_over{false};
  };
  auto* const waiting = new Listener{*this, std::move(done)};
  waiting->is_handed_over.store(true, std::memory_order_release);
  TROUPE_PJRT_ARGS(PJRT_Event_OnReady, args);
  args.event = event;
  args.user_arg = waiting;
  args.callback = [](PJRT_Error* error, void* user_arg) {
    const std::unique_ptr<Listener> listener(static_cast<Listener*>(user_arg));
    listener->is_handed_over.load(std::memory_order_acquire);
    listener->done(listener->table.Check(error));
  };
  return Check(api_->PJRT_Event_OnReady(&args));
}

void FunctionTable::Free(PJRT_Event* event) const {
  TROUPE_PJRT_ARGS(PJRT_Event_Destroy, args);
  args.event = event;
  Check(api_->PJRT_Event_Destroy(&args)).IgnoreError();
}

}  // namespace troupe
