// The functions that exist only so that programs link.
#include "client/c/status.h"
#include "tensorflow/c/c_api_experimental.h"
#include "tensorflow/c/eager/c_api.h"

namespace troupe::c {
namespace {

constexpr char kNoServers[] =
    "Troupe has no TensorFlow servers; start a cluster with `troupe up` and "
    "give its address to TF_SetTarget";
constexpr char kNoPlugins[] =
    "Troupe loads no plug-ins; add ops through CustomOps in C++";
constexpr char kNoApiDefs[] =
    "Troupe has no ApiDefs; TF_GetAllOpList gives the ops' signatures";
constexpr char kPythonOnly[] =
    "this function serves TensorFlow's Python package, and Troupe leaves it "
    "out";

}  // namespace

extern "C" {

TF_Server* TF_NewServer(const void*, size_t, TF_Status* status) {
  return Refuse(kNoServers, status);
}
void TF_ServerStart(TF_Server*, TF_Status* status) {
  Refuse(kNoServers, status);
}
void TF_ServerStop(TF_Server*, TF_Status* status) {
  Refuse(kNoServers, status);
}
void TF_ServerJoin(TF_Server*, TF_Status* status) {
  Refuse(kNoServers, status);
}
const char* TF_ServerTarget(TF_Server*) { return nullptr; }
void TF_DeleteServer(TF_Server*) {}
void TFE_ContextSetServerDef(TFE_Context*, int, const void*, size_t,
                             TF_Status* status) {
  Refuse(kNoServers, status);
}

TF_Library* TF_LoadLibrary(const char*, TF_Status* status) {
  return Refuse(kNoPlugins, status);
}
TF_Buffer TF_GetOpList(TF_Library*) { return {}; }
void TF_DeleteLibraryHandle(TF_Library*) {}
void TF_RegisterFilesystemPlugin(const char*, TF_Status* status) {
  Refuse(kNoPlugins, status);
}
TF_Library* TF_LoadPluggableDeviceLibrary(const char*, TF_Status* status) {
  return Refuse(kNoPlugins, status);
}
void TF_DeletePluggableDeviceLibraryHandle(TF_Library*) {}
void TF_RegisterLogListener(void (*)(const char*)) {}

TF_ApiDefMap* TF_NewApiDefMap(TF_Buffer*, TF_Status* status) {
  return Refuse(kNoApiDefs, status);
}
void TF_DeleteApiDefMap(TF_ApiDefMap*) {}
void TF_ApiDefMapPut(TF_ApiDefMap*, const char*, size_t, TF_Status* status) {
  Refuse(kNoApiDefs, status);
}
TF_Buffer* TF_ApiDefMapGet(TF_ApiDefMap*, const char*, size_t,
                           TF_Status* status) {
  return Refuse(kNoApiDefs, status);
}

TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResultsNoSerialization(
    TF_Graph*, const TF_Buffer*, const TF_ImportGraphDefOptions*,
    TF_Status* status) {
  return Refuse(kPythonOnly, status);
}
void TF_SetFullType(TF_Graph*, TF_Operation*, const TF_Buffer*) {}
void TF_SetRequireShapeInferenceFns(TF_Graph*, bool) {}
TF_Buffer* TF_GetHandleShapeAndType(TF_Graph*, TF_Output) { return nullptr; }
void TF_SetHandleShapeAndType(TF_Graph*, TF_Output, const void*, size_t,
                              TF_Status* status) {
  Refuse(kPythonOnly, status);
}
void TF_AddWhileInputHack(TF_Graph*, TF_Output, TF_Operation*,
                          TF_Status* status) {
  Refuse(kPythonOnly, status);
}

void TFE_ContextEnableRunMetadata(TFE_Context*) {}
void TFE_ContextDisableRunMetadata(TFE_Context*) {}
void TFE_ContextExportRunMetadata(TFE_Context*, TF_Buffer*, TF_Status* status) {
  Refuse("eager ops are not traced; trace a TF_SessionRun instead", status);
}

}  // extern "C"
}  // namespace troupe::c
