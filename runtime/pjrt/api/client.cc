// The classes of plugin.h, over a plug-in's table of functions.
#include <cstring>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "runtime/pjrt/api/function_table.h"
#include "runtime/pjrt/plugin.h"

namespace troupe {
namespace {

PJRT_Buffer_Type BufferTypeOf(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return PJRT_Buffer_Type_PRED;
    case DType::kInt8:
      return PJRT_Buffer_Type_S8;
    case DType::kInt16:
      return PJRT_Buffer_Type_S16;
    case DType::kInt32:
      return PJRT_Buffer_Type_S32;
    case DType::kInt64:
      return PJRT_Buffer_Type_S64;
    case DType::kUint8:
      return PJRT_Buffer_Type_U8;
    case DType::kUint16:
      return PJRT_Buffer_Type_U16;
    case DType::kUint32:
      return PJRT_Buffer_Type_U32;
    case DType::kUint64:
      return PJRT_Buffer_Type_U64;
    case DType::kHalf:
      return PJRT_Buffer_Type_F16;
    case DType::kBfloat16:
      return PJRT_Buffer_Type_BF16;
    case DType::kFloat:
      return PJRT_Buffer_Type_F32;
    case DType::kDouble:
      return PJRT_Buffer_Type_F64;
    case DType::kComplex64:
      return PJRT_Buffer_Type_C64;
    case DType::kComplex128:
      return PJRT_Buffer_Type_C128;
    default:
      return PJRT_Buffer_Type_INVALID;
  }
}

class ApiBuffer final : public PluginBuffer {
 public:
  // A device whose arrays are `row_major` can be read at any offset.
  ApiBuffer(FunctionTable api, PJRT_Buffer* buffer, bool row_major)
      : api_(api), buffer_(buffer), row_major_(row_major) {}
  ApiBuffer(const ApiBuffer&) = delete;
  ApiBuffer& operator=(const ApiBuffer&) = delete;
  ~ApiBuffer() override {
    TROUPE_PJRT_ARGS(PJRT_Buffer_Destroy, args);
    args.buffer = buffer_;
    api_.Check(api_->PJRT_Buffer_Destroy(&args)).IgnoreError();
  }

  PJRT_Buffer* get() const { return buffer_; }

  absl::Status Await(const StopSignal& stop) override {
    TROUPE_PJRT_ARGS(PJRT_Buffer_ReadyEvent, args);
    args.buffer = buffer_;
    TROUPE_RETURN_IF_ERROR(api_.Check(api_->PJRT_Buffer_ReadyEvent(&args)));
    return api_.Await(args.event, &stop);
  }

  absl::Status Read(int64_t offset, int64_t size, int64_t whole_size,
                    char* target) override {
    if (size == 0) return absl::OkStatus();
    if (size == whole_size) return ReadWhole(size, target);
    if (row_major_ && TROUPE_PJRT_HAS(api_, PJRT_Buffer_CopyRawToHost)) {
      TROUPE_PJRT_ARGS(PJRT_Buffer_CopyRawToHost, args);
      args.buffer = buffer_;
      args.dst = target;
      args.offset = offset;
      args.transfer_size = size;
      absl::Status status = api_.Check(api_->PJRT_Buffer_CopyRawToHost(&args));
      if (status.ok()) status = api_.Await(args.event);
      if (!absl::IsUnimplemented(status)) return status;
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor whole,
                            Tensor::Allocate(DType::kUint8, {whole_size}));
    TROUPE_RETURN_IF_ERROR(ReadWhole(whole_size, whole.raw()));
    std::memcpy(target, whole.raw() + offset, size);
    return absl::OkStatus();
  }

 private:
  absl::Status ReadWhole(int64_t size, char* target) {
    TROUPE_PJRT_ARGS(PJRT_Buffer_Dimensions, dims);
    dims.buffer = buffer_;
    TROUPE_RETURN_IF_ERROR(api_.Check(api_->PJRT_Buffer_Dimensions(&dims)));
    Shape minor_to_major;
    for (auto axis = static_cast<int64_t>(dims.num_dims); axis-- > 0;)
      minor_to_major.push_back(axis);
    PJRT_Buffer_MemoryLayout layout = {
        .struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
        .tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                  .minor_to_major = minor_to_major.data(),
                  .minor_to_major_size = minor_to_major.size()},
        .type = PJRT_Buffer_MemoryLayout_Type_Tiled};
    TROUPE_PJRT_ARGS(PJRT_Buffer_ToHostBuffer, args);
    args.src = buffer_;
    args.host_layout = row_major_ ? nullptr : &layout;
    args.dst = target;
    args.dst_size = size;
    TROUPE_RETURN_IF_ERROR(api_.Check(api_->PJRT_Buffer_ToHostBuffer(&args)));
    return api_.Await(args.event);
  }

  const FunctionTable api_;
  PJRT_Buffer* const buffer_;
  const bool row_major_;
};

class ApiExecutable final : public PluginExecutable {
 public:
  ApiExecutable(FunctionTable api, PJRT_LoadedExecutable* loaded,
                bool row_major)
      : api_(api), loaded_(loaded), row_major_(row_major) {}
  ApiExecutable(const ApiExecutable&) = delete;
  ApiExecutable& operator=(const ApiExecutable&) = delete;
  ~ApiExecutable() override {
    TROUPE_PJRT_ARGS(PJRT_LoadedExecutable_Destroy, args);
    args.executable = loaded_;
    api_.Check(api_->PJRT_LoadedExecutable_Destroy(&args)).IgnoreError();
  }

  absl::Status Examine() {
    TROUPE_PJRT_ARGS(PJRT_LoadedExecutable_GetExecutable, inner);
    inner.loaded_executable = loaded_;
    TROUPE_RETURN_IF_ERROR(
        api_.Check(api_->PJRT_LoadedExecutable_GetExecutable(&inner)));
    TROUPE_PJRT_ARGS(PJRT_Executable_NumOutputs, outputs);
    outputs.executable = inner.executable;
    absl::Status status =
        api_.Check(api_->PJRT_Executable_NumOutputs(&outputs));
    result_count_ = outputs.num_outputs;
    TROUPE_PJRT_ARGS(PJRT_Executable_GetCompiledMemoryStats, memory);
    memory.executable = inner.executable;
    if (TROUPE_PJRT_HAS(api_, PJRT_Executable_GetCompiledMemoryStats) &&
        api_.Check(api_->PJRT_Executable_GetCompiledMemoryStats(&memory)).ok())
      scratch_bytes_ = memory.temp_size_in_bytes;
    TROUPE_PJRT_ARGS(PJRT_Executable_Destroy, destroy);
    destroy.executable = inner.executable;
    status.Update(api_.Check(api_->PJRT_Executable_Destroy(&destroy)));
    return status;
  }

  int64_t scratch_bytes() const override { return scratch_bytes_; }

  absl::StatusOr<std::vector<std::unique_ptr<PluginBuffer>>> Launch(
      absl::Span<PluginBuffer* const> arguments,
      absl::Span<const int64_t> kept) override {
    absl::InlinedVector<PJRT_Buffer*, 16> inputs;
    for (PluginBuffer* buffer : arguments)
      inputs.push_back(static_cast<ApiBuffer*>(buffer)->get());
    absl::InlinedVector<PJRT_Buffer*, 16> outputs(result_count_);
    PJRT_Buffer* const* const input_list = inputs.data();
    PJRT_Buffer** const output_list = outputs.data();
    PJRT_ExecuteOptions options = {
        .struct_size = PJRT_ExecuteOptions_STRUCT_SIZE,
        .non_donatable_input_indices = kept.data(),
        .num_non_donatable_input_indices = kept.size()};
    TROUPE_PJRT_ARGS(PJRT_LoadedExecutable_Execute, args);
    args.executable = loaded_;
    args.options = &options;
    args.argument_lists = &input_list;
    args.num_devices = 1;
    args.num_args = inputs.size();
    args.output_lists = &output_list;
    TROUPE_RETURN_IF_ERROR(
        api_.Check(api_->PJRT_LoadedExecutable_Execute(&args)));
    std::vector<std::unique_ptr<PluginBuffer>> results;
    for (PJRT_Buffer* output : outputs)
      results.push_back(std::make_unique<ApiBuffer>(api_, output, row_major_));
    return results;
  }

 private:
  const FunctionTable api_;
  PJRT_LoadedExecutable* const loaded_;
  const bool row_major_;
  size_t result_count_ = 0;
  int64_t scratch_bytes_ = 0;
};

PJRT_NamedValue OptionNamed(const char* name, PJRT_NamedValue_Type type) {
  return {.struct_size = PJRT_NamedValue_STRUCT_SIZE,
          .name = name,
          .name_size = std::strlen(name),
          .type = type,
          .value_size = 1};
}

class ApiClient final : public PluginClient {
 public:
  explicit ApiClient(FunctionTable api) : api_(api) {}
  ApiClient(const ApiClient&) = delete;
  ApiClient& operator=(const ApiClient&) = delete;
  ~ApiClient() override {
    if (client_ == nullptr) return;
    TROUPE_PJRT_ARGS(PJRT_Client_Destroy, args);
    args.client = client_;
    api_.Check(api_->PJRT_Client_Destroy(&args)).IgnoreError();
  }

  absl::Status Create(const Options& options) {
    std::vector<PJRT_NamedValue> settings;
    const int64_t only_gpu = options.only_gpu.value_or(0);
    if (api_.DrivesGpus()) {
      // Memory is taken as it is needed, so that processes can share a GPU.
      settings.push_back(OptionNamed("preallocate", PJRT_NamedValue_kBool));
      settings.back().bool_value = false;
      constexpr float kMostOfMemory = 0.95F;
      settings.push_back(
          OptionNamed("memory_fraction", PJRT_NamedValue_kFloat));
      settings.back().float_value = kMostOfMemory;
      if (options.only_gpu) {
        settings.push_back(
            OptionNamed("visible_devices", PJRT_NamedValue_kInt64List));
        settings.back().int64_array_value = &only_gpu;
      }
    }
    TROUPE_PJRT_ARGS(PJRT_Client_Create, create);
    create.create_options = settings.data();
    create.num_options = settings.size();
    TROUPE_RETURN_IF_ERROR(api_.Check(api_->PJRT_Client_Create(&create)));
    client_ = create.client;

    TROUPE_PJRT_ARGS(PJRT_Client_PlatformName, name);
    name.client = client_;
    TROUPE_RETURN_IF_ERROR(api_.Check(api_->PJRT_Client_PlatformName(&name)));
    platform_.assign(name.platform_name, name.platform_name_size);
    row_major_ = platform_ == "cpu" || api_.DrivesGpus();

    TROUPE_PJRT_ARGS(PJRT_Client_AddressableDevices, list);
    list.client = client_;
    TROUPE_RETURN_IF_ERROR(
        api_.Check(api_->PJRT_Client_AddressableDevices(&list)));
    for (size_t i = 0; i < list.num_addressable_devices; ++i)
      TROUPE_RETURN_IF_ERROR(AddDevice(list.addressable_devices[i]));
    return devices_.empty() ? NotFound("it lists none") : absl::OkStatus();
  }

  const std::string& platform() const override { return platform_; }
  int device_count() const override {
    return static_cast<int>(devices_.size());
  }
  std::string DeviceKind(int device) const override {
    return devices_[device].kind;
  }

  int64_t MemoryBytes(int device) const override {
    TROUPE_PJRT_ARGS(PJRT_Device_MemoryStats, args);
    args.device = devices_[device].handle;
    const bool is_told = api_.Check(api_->PJRT_Device_MemoryStats(&args)).ok();
    return is_told && args.bytes_limit_is_set ? args.bytes_limit : 0;
  }

  absl::StatusOr<std::unique_ptr<PluginBuffer>> Upload(
      int device, const Tensor& tensor, bool may_share) override {
    TROUPE_PJRT_ARGS(PJRT_Client_BufferFromHostBuffer, args);
    args.type = BufferTypeOf(tensor.dtype());
    if (args.type == PJRT_Buffer_Type_INVALID)
      return Unimplemented("a device cannot hold the type ", tensor.dtype());
    args.client = client_;
    args.data = tensor.raw();
    args.dims = tensor.shape().data();
    args.num_dims = tensor.shape().size();
    args.host_buffer_semantics =
        may_share ? PJRT_HostBufferSemantics_kImmutableZeroCopy
                  : PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
    args.device = devices_[device].handle;
    TROUPE_RETURN_IF_ERROR(
        api_.Check(api_->PJRT_Client_BufferFromHostBuffer(&args)));
    auto buffer = std::make_unique<ApiBuffer>(api_, args.buffer, row_major_);
    PJRT_Event* const is_read = args.done_with_host_buffer;
    if (!may_share || is_read == nullptr) {
      TROUPE_RETURN_IF_ERROR(api_.Await(is_read));
      return buffer;
    }
    const absl::Status is_held =
        api_.WhenReady(is_read, [tensor](const absl::Status&) {});
    api_.Free(is_read);
    TROUPE_RETURN_IF_ERROR(is_held);
    return buffer;
  }

  absl::StatusOr<std::unique_ptr<PluginExecutable>> Compile(
      int device, const std::string& module) override {
    constexpr absl::string_view kFormat = "mlir";
    const PJRT_Program program = {.struct_size = PJRT_Program_STRUCT_SIZE,
                                  .code = const_cast<char*>(module.data()),
                                  .code_size = module.size(),
                                  .format = kFormat.data(),
                                  .format_size = kFormat.size()};
    const std::string options = CompileOptionsFor(devices_[device].id);
    TROUPE_PJRT_ARGS(PJRT_Client_Compile, args);
    args.client = client_;
    args.program = &program;
    args.compile_options = options.data();
    args.compile_options_size = options.size();
    TROUPE_RETURN_IF_ERROR(api_.Check(api_->PJRT_Client_Compile(&args)));
    auto executable =
        std::make_unique<ApiExecutable>(api_, args.executable, row_major_);
    TROUPE_RETURN_IF_ERROR(executable->Examine());
    return executable;
  }

 private:
  struct ListedDevice {
    PJRT_Device* handle;
    int id;
    std::string kind;
  };

  absl::Status AddDevice(PJRT_Device* handle) {
    TROUPE_PJRT_ARGS(PJRT_Device_GetDescription, description);
    description.device = handle;
    TROUPE_RETURN_IF_ERROR(
        api_.Check(api_->PJRT_Device_GetDescription(&description)));
    TROUPE_PJRT_ARGS(PJRT_DeviceDescription_Id, id);
    id.device_description = description.device_description;
    TROUPE_RETURN_IF_ERROR(api_.Check(api_->PJRT_DeviceDescription_Id(&id)));
    TROUPE_PJRT_ARGS(PJRT_DeviceDescription_Kind, kind);
    kind.device_description = description.device_description;
    TROUPE_RETURN_IF_ERROR(
        api_.Check(api_->PJRT_DeviceDescription_Kind(&kind)));
    devices_.push_back(
        {handle, id.id, std::string(kind.device_kind, kind.device_kind_size)});
    return absl::OkStatus();
  }

  const FunctionTable api_;
  PJRT_Client* client_ = nullptr;
  std::string platform_;
  bool row_major_ = false;
  std::vector<ListedDevice> devices_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<PluginClient>> PluginClient::Open(
    const std::string& path, const Options& options) {
  TROUPE_ASSIGN_OR_RETURN(const FunctionTable api, FunctionTable::Load(path));
  auto client = std::make_shared<ApiClient>(api);
  const absl::Status created = client->Create(options);
  if (created.ok()) return client;
  return FailedPrecondition(
      "the plug-in ", path, " finds no device: ", created.message(),
      api.DrivesGpus()
          ? "; check that the GPU's driver is installed (nvidia-smi lists its "
            "GPUs) and that CUDA_VISIBLE_DEVICES leaves one, or use device=cpu"
          : "; check that its driver is installed, or use device=cpu");
}

}  // namespace troupe
