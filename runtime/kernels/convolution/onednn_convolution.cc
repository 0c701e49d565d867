#include "runtime/kernels/convolution/onednn_convolution.h"

#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/str_split.h"
#include "runtime/kernels/product/openmp_threads.h"

namespace troupe {
namespace {

constexpr size_t kCachedShapes = 8;

// Owns a handle of oneDNN's C API.
template <typename Handle, auto kDestroy>
class Owned {
 public:
  Owned() = default;
  ~Owned() {
    if (handle_ != nullptr) kDestroy(handle_);
  }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;

  Handle get() const { return handle_; }
  Handle* receive() { return &handle_; }

 private:
  Handle handle_ = nullptr;
};
using Attr = Owned<dnnl_primitive_attr_t, dnnl_primitive_attr_destroy>;
using Descriptor = Owned<dnnl_primitive_desc_t, dnnl_primitive_desc_destroy>;
using Memory = Owned<dnnl_memory_t, dnnl_memory_destroy>;

bool Ok(dnnl_status_t status) { return status == dnnl_success; }

bool InitAttr(Attr& attr) {
  return Ok(dnnl_primitive_attr_create(attr.receive())) &&
         Ok(dnnl_primitive_attr_set_scratchpad_mode(attr.get(),
                                                    dnnl_scratchpad_mode_user));
}

// A primitive with memory objects for its arguments.
class Primitive {
 public:
  bool Init(const Descriptor& descriptor, dnnl_engine_t engine,
            absl::Span<const int> arguments) {
    for (int argument : arguments) {
      if (!AddArgument(descriptor, engine, argument)) return false;
    }
    scratch_bytes_ = static_cast<int64_t>(
        dnnl_memory_desc_get_size(dnnl_primitive_desc_query_md(
            descriptor.get(), dnnl_query_scratchpad_md, 0)));
    return (scratch_bytes_ == 0 ||
            AddArgument(descriptor, engine, DNNL_ARG_SCRATCHPAD)) &&
           Ok(dnnl_primitive_create(primitive_.receive(), descriptor.get()));
  }

  // `data` is in the order of Init's arguments; any further items are ignored.
  absl::Status Run(const KernelContext& context, dnnl_stream_t stream,
                   std::array<const void*, 5> data) {
    Tensor scratch;
    if (scratch_bytes_ > 0) {
      TROUPE_ASSIGN_OR_RETURN(
          scratch, context.Allocate(DType::kUint8, {scratch_bytes_}));
      data[count_ - 1] = scratch.raw();
    }
    dnnl_status_t status = dnnl_success;
    for (int i = 0; i < count_ && Ok(status); ++i)
      status = dnnl_memory_set_data_handle(memories_[i].get(),
                                           const_cast<void*>(data[i]));
    if (Ok(status))
      status = dnnl_primitive_execute(primitive_.get(), stream, count_,
                                      arguments_.data());
    if (Ok(status)) return absl::OkStatus();
    if (status == dnnl_out_of_memory)
      return ResourceExhausted("oneDNN ran out of memory");
    return Internal("oneDNN failed with status ", static_cast<int>(status));
  }

 private:
  bool AddArgument(const Descriptor& descriptor, dnnl_engine_t engine,
                   int argument) {
    const dnnl_memory_desc_t* layout = dnnl_primitive_desc_query_md(
        descriptor.get(), dnnl_query_exec_arg_md, argument);
    Memory& memory = memories_[count_];
    if (!Ok(dnnl_memory_create(memory.receive(), layout, engine, nullptr)))
      return false;
    arguments_[count_++] = {argument, memory.get()};
    return true;
  }

  Owned<dnnl_primitive_t, dnnl_primitive_destroy> primitive_;
  std::array<Memory, 5> memories_;
  std::array<dnnl_exec_arg_t, 5> arguments_{};
  int count_ = 0;
  int64_t scratch_bytes_ = 0;
};

// All that a primitive depends on.
struct Key {
  bool operator==(const Key&) const = default;

  Convolution convolution;
  bool has_bias;
  bool has_addend;
  Activation activation;
  int threads;
};

dnnl_memory_desc_t Tagged(const Shape& dims, dnnl_format_tag_t tag) {
  dnnl_memory_desc_t layout{};
  dnnl_memory_desc_init_by_tag(&layout, static_cast<int>(dims.size()),
                               dims.data(), dnnl_f32, tag);
  return layout;
}

// The geometry in oneDNN's terms. One spatial axis is given as two.
struct Geometry {
  explicit Geometry(const Convolution& convolution) {
    const Windows& windows = convolution.windows;
    const bool is_3d = windows.spatial_rank == 3;
    const bool grouped = convolution.groups > 1;
    Shape input_dims = {windows.batch, windows.channels};
    Shape output_dims = {windows.batch, convolution.output_channels};
    Shape filter_dims = {convolution.GroupOutputs(), convolution.GroupInputs()};
    if (grouped) filter_dims.insert(filter_dims.begin(), convolution.groups);
    int i = 0;
    for (const WindowAxis& axis :
         absl::MakeSpan(windows.axes).last(is_3d ? 3 : 2)) {
      input_dims.push_back(axis.input);
      output_dims.push_back(axis.output);
      filter_dims.push_back(axis.size);
      strides[i] = axis.stride;
      gaps[i] = axis.dilation - 1;
      before[i] = axis.pad_before;
      after[i++] = axis.pad_after;
    }
    input = Tagged(input_dims, is_3d ? dnnl_ndhwc : dnnl_nhwc);
    output = Tagged(output_dims, is_3d ? dnnl_ndhwc : dnnl_nhwc);
    stored_filter =
        is_3d ? Tagged(filter_dims, grouped ? dnnl_dhwigo : dnnl_dhwio)
              : Tagged(filter_dims, grouped ? dnnl_hwigo : dnnl_hwio);
    any_filter = Tagged(filter_dims, dnnl_format_tag_any);
    bias = Tagged({convolution.output_channels}, dnnl_x);
  }

  bool Describe(const Key& key, dnnl_convolution_desc_t& operation) const {
    switch (key.convolution.pass) {
      case ConvolutionPass::kForward:
        return Ok(dnnl_dilated_convolution_forward_desc_init(
            &operation, dnnl_forward_inference, dnnl_convolution_direct, &input,
            &any_filter, key.has_bias ? &bias : nullptr, &output, strides, gaps,
            before, after));
      case ConvolutionPass::kInputGradient:
        return Ok(dnnl_dilated_convolution_backward_data_desc_init(
            &operation, dnnl_convolution_direct, &input, &any_filter, &output,
            strides, gaps, before, after));
      case ConvolutionPass::kFilterGradient:
        return Ok(dnnl_dilated_convolution_backward_weights_desc_init(
            &operation, dnnl_convolution_direct, &input, &any_filter, nullptr,
            &output, strides, gaps, before, after));
    }
    return false;
  }

  dnnl_memory_desc_t input, output, stored_filter, any_filter, bias;
  dnnl_dims_t strides{}, gaps{}, before{}, after{};
};

bool AppendActivation(dnnl_post_ops_t steps, Activation activation) {
  const auto append = [&](dnnl_alg_kind_t kind, float alpha) {
    return Ok(dnnl_post_ops_append_eltwise(steps, 1, kind, alpha, 0));
  };
  switch (activation) {
    case Activation::kNone:
      return true;
    case Activation::kRelu:
      return append(dnnl_eltwise_relu, 0);
    case Activation::kRelu6:
      return append(dnnl_eltwise_bounded_relu, 6);
    case Activation::kSigmoid:
      return append(dnnl_eltwise_logistic, 0);
    case Activation::kTanh:
      return append(dnnl_eltwise_tanh, 0);
    case Activation::kSwish:
      return append(dnnl_eltwise_swish, 1);
  }
  return false;
}

bool SetEpilogue(const Key& key, const Attr& attr) {
  Owned<dnnl_post_ops_t, dnnl_post_ops_destroy> steps;
  return Ok(dnnl_post_ops_create(steps.receive())) &&
         (!key.has_addend || Ok(dnnl_post_ops_append_sum(steps.get(), 1))) &&
         AppendActivation(steps.get(), key.activation) &&
         Ok(dnnl_primitive_attr_set_post_ops(attr.get(), steps.get()));
}

absl::string_view ImplementationOf(const Descriptor& descriptor) {
  const char* name = "";
  dnnl_primitive_desc_query(descriptor.get(), dnnl_query_impl_info_str, 0,
                            static_cast<void*>(&name));
  return name;
}

// Input, filter, output and bias.
std::array<int, 4> ArgumentsOf(ConvolutionPass pass) {
  return {pass == ConvolutionPass::kInputGradient ? DNNL_ARG_DIFF_SRC
                                                  : DNNL_ARG_SRC,
          pass == ConvolutionPass::kFilterGradient ? DNNL_ARG_DIFF_WEIGHTS
                                                   : DNNL_ARG_WEIGHTS,
          pass == ConvolutionPass::kForward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST,
          DNNL_ARG_BIAS};
}

// Numbers that differ between any two layouts of one filter.
std::vector<int64_t> Describe(const dnnl_memory_desc_t& layout) {
  const dnnl_blocking_desc_t& blocking = layout.format_desc.blocking;
  std::vector<int64_t> numbers = {layout.format_kind, layout.ndims};
  numbers.insert(numbers.end(), layout.padded_dims,
                 layout.padded_dims + layout.ndims);
  numbers.insert(numbers.end(), blocking.strides,
                 blocking.strides + layout.ndims);
  for (int i = 0; i < blocking.inner_nblks; ++i)
    numbers.insert(numbers.end(),
                   {blocking.inner_idxs[i], blocking.inner_blks[i]});
  return numbers;
}

struct Plan {
  bool Init(dnnl_engine_t engine) {
    const Geometry geometry(key.convolution);
    dnnl_convolution_desc_t operation;
    Attr attr;
    Descriptor descriptor;
    const std::array<int, 4> arguments = ArgumentsOf(key.convolution.pass);
    if (!geometry.Describe(key, operation) || !InitAttr(attr) ||
        !SetEpilogue(key, attr) ||
        !Ok(dnnl_primitive_desc_create(descriptor.receive(), &operation,
                                       attr.get(), engine, nullptr)) ||
        IsSlowImplementation(ImplementationOf(descriptor)) ||
        !convolve.Init(descriptor, engine,
                       {arguments.data(), key.has_bias ? size_t{4} : 3})) {
      return false;
    }
    const dnnl_memory_desc_t layout = *dnnl_primitive_desc_query_md(
        descriptor.get(), dnnl_query_exec_arg_md, arguments[1]);
    if (layout.format_kind != dnnl_blocked) return false;
    filter_layout = Describe(layout);
    filter_bytes = static_cast<int64_t>(dnnl_memory_desc_get_size(&layout));
    const dnnl_memory_desc_t* from = &geometry.stored_filter;
    const dnnl_memory_desc_t* to = &layout;
    if (key.convolution.pass == ConvolutionPass::kFilterGradient)
      std::swap(from, to);
    Attr reorder_attr;
    Descriptor reorder_descriptor;
    return InitAttr(reorder_attr) &&
           Ok(dnnl_reorder_primitive_desc_create(reorder_descriptor.receive(),
                                                 from, engine, to, engine,
                                                 reorder_attr.get())) &&
           reorder_filter.Init(reorder_descriptor, engine,
                               {DNNL_ARG_FROM, DNNL_ARG_TO});
  }

  Key key;
  bool usable = false;
  Primitive convolve;
  Primitive reorder_filter;
  std::vector<int64_t> filter_layout;
  int64_t filter_bytes = 0;
};

// oneDNN counts in int and unrolls its code over the window, so outlandish
// geometry is kept from it.
bool IsOrdinary(const Convolution& convolution,
                const ConvolutionTensors& tensors) {
  constexpr int64_t kMaxBytes = int64_t{1} << 31;
  const size_t bytes = std::max(
      {tensors.input.bytes(), tensors.filter.bytes(), tensors.output.bytes()});
  return bytes < kMaxBytes &&
         std::ranges::all_of(
             convolution.windows.axes, [](const WindowAxis& axis) {
               return axis.size <= 16 && axis.stride <= 16 &&
                      axis.dilation <= 64 && axis.span() <= axis.input &&
                      std::max(axis.pad_before, axis.pad_after) < axis.span();
             });
}

// oneDNN 2.6 overruns its buffers in strided 1 x 1 convolutions whose channels
// do not fill its registers. It is given only the plainest 1 x 1 cases.
bool IsRiskyOneByOne(const Convolution& convolution) {
  if (convolution.windows.Taps() > 1) return false;
  return convolution.GroupInputs() % 8 != 0 ||
         convolution.GroupOutputs() % 8 != 0 ||
         std::ranges::any_of(
             convolution.windows.axes,
             [](const WindowAxis& axis) { return axis.stride > 1; });
}

int ThreadsFor(const CpuDevice& device, const Convolution& convolution,
               const Tensor& filter) {
  // A depthwise convolution is limited by memory, not by arithmetic.
  const double terms_per_cycle = convolution.GroupInputs() == 1 ? 4 : 16;
  return device.ThreadsFor(static_cast<double>(convolution.windows.count()) *
                           static_cast<double>(filter.size()) /
                           terms_per_cycle);
}

}  // namespace

bool IsSlowImplementation(absl::string_view name) {
  for (const absl::string_view word :
       absl::StrSplit(name, absl::ByAnyChar(":_+"))) {
    if (word == "ref" || word == "gemm" || word == "igemm") return true;
  }
  return false;
}

struct OneDnnConvolver::Cache {
  Plan& PlanFor(const Key& key) {
    for (const std::unique_ptr<Plan>& plan : plans) {
      if (plan->key == key) return *plan;
    }
    if (plans.size() == kCachedShapes) plans.erase(plans.begin());
    Plan& plan = *plans.emplace_back(new Plan{key});
    plan.usable = (engine.get() != nullptr ||
                   Ok(dnnl_engine_create(engine.receive(), dnnl_cpu, 0))) &&
                  (stream.get() != nullptr ||
                   Ok(dnnl_stream_create(stream.receive(), engine.get(),
                                         dnnl_stream_default_flags))) &&
                  plan.Init(engine.get());
    return plan;
  }

  Owned<dnnl_engine_t, dnnl_engine_destroy> engine;
  Owned<dnnl_stream_t, dnnl_stream_destroy> stream;
  std::vector<std::unique_ptr<Plan>> plans;  // Oldest first.
};

OneDnnConvolver::OneDnnConvolver() : cache_(std::make_unique<Cache>()) {}

OneDnnConvolver::~OneDnnConvolver() = default;

absl::StatusOr<bool> OneDnnConvolver::TryRun(const KernelContext& context,
                                             const Convolution& convolution,
                                             const ConvolutionTensors& tensors,
                                             const Epilogue& epilogue) {
  if (!IsOrdinary(convolution, tensors) || IsRiskyOneByOne(convolution))
    return false;
  const Key key{convolution, epilogue.bias != nullptr,
                epilogue.addend != nullptr, epilogue.activation,
                ThreadsFor(context.device(), convolution, tensors.filter)};
  const OpenMpThreads threads(key.threads);
  Plan& plan = cache_->PlanFor(key);
  if (!plan.usable) return false;
  dnnl_stream_t stream = cache_->stream.get();

  const bool writes_filter =
      convolution.pass == ConvolutionPass::kFilterGradient;
  const auto lay_out = [&]() -> absl::StatusOr<Tensor> {
    TROUPE_ASSIGN_OR_RETURN(
        Tensor filter, context.Allocate(DType::kUint8, {plan.filter_bytes}));
    if (!writes_filter)
      TROUPE_RETURN_IF_ERROR(plan.reorder_filter.Run(
          context, stream, {tensors.filter.raw(), filter.raw()}));
    return filter;
  };
  Derived for_this_call;
  Derived& derived =
      tensors.of_filter != nullptr ? *tensors.of_filter : for_this_call;
  TROUPE_ASSIGN_OR_RETURN(const Tensor* filter,
                          derived.Get("oneDNN", plan.filter_layout, lay_out));
  float* output = tensors.output.data<float>();
  if (key.has_addend && epilogue.addend != output)
    std::copy_n(epilogue.addend, tensors.output.size(), output);
  TROUPE_RETURN_IF_ERROR(plan.convolve.Run(
      context, stream,
      {tensors.input.raw(), filter->raw(), output, epilogue.bias}));
  if (writes_filter)
    TROUPE_RETURN_IF_ERROR(plan.reorder_filter.Run(
        context, stream, {filter->raw(), tensors.filter.raw()}));
  return true;
}

}  // namespace troupe
