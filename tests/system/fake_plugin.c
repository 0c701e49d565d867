// A PJRT plug-in that is what the variable FAKE_PLUGIN names:
//
//   "wrong major"  one of the next major version
//   "short table"  one whose table ends too soon for its version
//   "N"            the CUDA plug-in, on a machine with N GPUs
//
// The last is the CPU plug-in at FAKE_PLUGIN_BASE in disguise. Like CUDA, it
// shows only the GPUs in CUDA_VISIBLE_DEVICES. Each has FAKE_GPU_BYTES of
// memory, and a kind that tells its number on the machine.
#include <dlfcn.h>
#include <pjrt_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMostGpus = 16 };

static const PJRT_Api* base;
static PJRT_Api table;
static char kinds[kMostGpus][32];  // By the id of the newest client's device.

// The one error that is not the base's. It is its own message.
static PJRT_Error* const kNoGpus = (PJRT_Error*)"No visible GPU devices.";

static void DestroyError(PJRT_Error_Destroy_Args* args) {
  if (args->error != kNoGpus) base->PJRT_Error_Destroy(args);
}

static void TellMessage(PJRT_Error_Message_Args* args) {
  if (args->error == kNoGpus) {
    args->message = (const char*)kNoGpus;
    args->message_size = strlen(args->message);
  } else {
    base->PJRT_Error_Message(args);
  }
}

static PJRT_Error* TellCode(PJRT_Error_GetCode_Args* args) {
  if (args->error != kNoGpus) return base->PJRT_Error_GetCode(args);
  args->code = PJRT_Error_Code_FAILED_PRECONDITION;
  return NULL;
}

static int ListVisibleGpus(int* gpus) {
  const int installed = atoi(getenv("FAKE_PLUGIN"));
  char* rest = getenv("CUDA_VISIBLE_DEVICES");
  int count = 0;
  if (rest == NULL) {
    for (; count < installed; ++count) gpus[count] = count;
    return count;
  }
  while (*rest != '\0') {
    const long gpu = strtol(rest, &rest, 10);
    if (gpu < 0 || gpu >= installed) break;
    gpus[count++] = (int)gpu;
    if (*rest == ',') ++rest;
  }
  return count;
}

static PJRT_Error* CreateClient(PJRT_Client_Create_Args* args) {
  int gpus[kMostGpus];
  int count = ListVisibleGpus(gpus);
  for (size_t i = 0; i < args->num_options; ++i) {
    if (strcmp(args->create_options[i].name, "visible_devices") != 0) continue;
    const int64_t only = args->create_options[i].int64_array_value[0];
    if (only < count) gpus[0] = gpus[only];
    count = only < count;
  }
  for (int i = 0; i < count; ++i) {
    snprintf(kinds[i], sizeof(kinds[i]), "Fake GPU %d", gpus[i]);
    fprintf(stderr, "%s is opened\n", kinds[i]);
  }
  if (count == 0) return kNoGpus;
  const PJRT_NamedValue option = {.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                                  .name = "cpu_device_count",
                                  .name_size = strlen("cpu_device_count"),
                                  .type = PJRT_NamedValue_kInt64,
                                  .int64_value = count,
                                  .value_size = 1};
  PJRT_Client_Create_Args own = *args;
  own.create_options = &option;
  own.num_options = 1;
  PJRT_Error* error = base->PJRT_Client_Create(&own);
  args->client = own.client;
  return error;
}

static PJRT_Error* NamePlatform(PJRT_Client_PlatformName_Args* args) {
  args->platform_name = "cuda";
  args->platform_name_size = strlen(args->platform_name);
  return NULL;
}

static PJRT_Error* NameKind(PJRT_DeviceDescription_Kind_Args* args) {
  PJRT_DeviceDescription_Id_Args id = {
      .struct_size = PJRT_DeviceDescription_Id_Args_STRUCT_SIZE,
      .device_description = args->device_description};
  PJRT_Error* error = base->PJRT_DeviceDescription_Id(&id);
  args->device_kind = kinds[id.id];
  args->device_kind_size = strlen(args->device_kind);
  return error;
}

static PJRT_Error* TellMemory(PJRT_Device_MemoryStats_Args* args) {
  args->bytes_limit = atoll(getenv("FAKE_GPU_BYTES"));
  args->bytes_limit_is_set = true;
  return NULL;
}

const PJRT_Api* GetPjrtApi(void) {
  static PJRT_Extension_Base gpu_extension = {
      .struct_size = PJRT_Extension_Base_STRUCT_SIZE,
      .type = PJRT_Extension_Type_Gpu_Custom_Call};
  if (base != NULL) return &table;
  const char* role = getenv("FAKE_PLUGIN");
  table.struct_size = PJRT_Api_STRUCT_SIZE;
  table.pjrt_api_version =
      (PJRT_Api_Version){.struct_size = PJRT_Api_Version_STRUCT_SIZE,
                         .major_version = PJRT_API_MAJOR,
                         .minor_version = PJRT_API_MINOR};
  if (strcmp(role, "wrong major") == 0) {
    ++table.pjrt_api_version.major_version;
  } else if (strcmp(role, "short table") == 0) {
    table.struct_size = offsetof(PJRT_Api, PJRT_Client_Create);
  } else {
    void* library = dlopen(getenv("FAKE_PLUGIN_BASE"), RTLD_NOW | RTLD_LOCAL);
    base = ((__typeof__(&GetPjrtApi))dlsym(library, "GetPjrtApi"))();
    table = *base;
    table.extension_start = &gpu_extension;
    table.PJRT_Error_Destroy = DestroyError;
    table.PJRT_Error_Message = TellMessage;
    table.PJRT_Error_GetCode = TellCode;
    table.PJRT_Client_Create = CreateClient;
    table.PJRT_Client_PlatformName = NamePlatform;
    table.PJRT_DeviceDescription_Kind = NameKind;
    table.PJRT_Device_MemoryStats = TellMemory;
  }
  return &table;
}
