// Hash tables. The first versions' string references are handles here, so one
// kernel serves both versions of an op.
#include <algorithm>

#include "runtime/device/file_access.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/parse_element.h"
#include "runtime/kernels/state/handle.h"
#include "runtime/kernels/state/lookup_table.h"
#include "runtime/kernels/state/state_kernels.h"
#include "runtime/kernels/text/text_lines.h"

namespace troupe {
namespace {

class TableHandle final : public Kernel {
 public:
  explicit TableHandle(KernelSetup& setup)
      : name_(setup.name),
        options_(LookupTable::Options::Of(setup.op, setup.attrs)) {
    setup.Fail(options_.Check());
    if (setup.status.ok() && !setup.op.starts_with("Anonymous"))
      handle_ = SharedHandle<LookupTable>(setup, options_);
  }

  absl::Status Compute(KernelContext& context) override {
    if (!handle_.has_value())
      return context.SetScalarOutput<ResourcePtr>(
          0, std::make_shared<LookupTable>(name_, options_));
    context.output(0) = handle_;
    return absl::OkStatus();
  }

 private:
  const std::string name_;
  const LookupTable::Options options_;
  Tensor handle_;  // No value if each call makes a new table.
};

using TableFunction = absl::Status (*)(KernelContext&, Table&);

class TableKernel final : public Kernel {
 public:
  TableKernel(KernelSetup& /*setup*/, TableFunction function)
      : function_(function) {}

  absl::Status Compute(KernelContext& context) override {
    Resource* resource = ResourceOf(context.input(0));
    auto* table = dynamic_cast<Table*>(resource);
    if (table == nullptr) return WrongResource(resource, Table::kKind);
    return function_(context, *table);
  }

 private:
  const TableFunction function_;
};

absl::Status Find(KernelContext& context, Table& table) {
  return table.Find(context, context.input(1), context.input(2));
}

absl::Status Insert(KernelContext& context, Table& table) {
  return table.Insert(context, context.input(1), context.input(2));
}

absl::Status Remove(KernelContext& context, Table& table) {
  return table.Remove(context, context.input(1));
}

absl::Status Import(KernelContext& context, Table& table) {
  return table.Import(context, context.input(1), context.input(2));
}

absl::Status Initialize(KernelContext& context, Table& table) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 1, "keys"));
  return Import(context, table);
}

absl::Status Export(KernelContext& context, Table& table) {
  return table.Export(context);
}

absl::Status Size(KernelContext& context, Table& table) {
  TROUPE_ASSIGN_OR_RETURN(const int64_t size, table.size());
  return context.SetScalarOutput(0, size);
}

class InitializeFromTextFile final : public Kernel {
 public:
  explicit InitializeFromTextFile(KernelSetup& setup)
      : files_(setup.environment.files),
        key_column_(setup.attrs.Int("key_index")),
        value_column_(setup.attrs.Int("value_index")),
        vocab_size_(setup.attrs.Int("vocab_size")),
        offset_(setup.attrs.Int("offset")),
        delimiter_(setup.attrs.String("delimiter")) {
    if (delimiter_.size() != 1)
      setup.Fail(InvalidArgument("delimiter must be one character"));
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(LookupTable * table,
                            Follow<LookupTable>(context.input(0)));
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "filename"));
    const auto& path = context.input(1).scalar<std::string>();
    if (path.empty()) return InvalidArgument("filename cannot be empty");
    if (table->options().is_mutable)
      return InvalidArgument(
          "a mutable table cannot be initialized from a file");
    if (table->IsFilled()) return absl::OkStatus();
    TROUPE_ASSIGN_OR_RETURN(const Tensor file, files_->Read(path));
    return Annotate(
        Fill(context, absl::string_view(file.raw(), file.bytes()), *table),
        path);
  }

 private:
  static constexpr int64_t kWholeLine = -2;
  static constexpr int64_t kLineNumber = -1;

  absl::Status Fill(KernelContext& context, absl::string_view text,
                    LookupTable& table) const {
    TextLines reader(text);
    const int64_t lines = reader.count();
    if (lines == 0) return OutOfRange("the file is empty");
    if (vocab_size_ > lines)
      return InvalidArgument("vocab_size is ", vocab_size_,
                             ", but the file has ", lines, " lines");
    const int64_t count = vocab_size_ < 0 ? lines : vocab_size_;
    TROUPE_ASSIGN_OR_RETURN(
        Tensor keys, context.Allocate(table.options().key_dtype, {count}));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor values, context.Allocate(table.options().value_dtype, {count}));
    for (int64_t number = 0; number < count; ++number) {
      const std::string line = reader.Next();
      absl::Status status = ParseColumn(line, number, key_column_, keys);
      status.Update(ParseColumn(line, number, value_column_, values));
      if (!status.ok())
        return Annotate(status, absl::StrCat("line ", number + 1));
    }
    return table.Import(context, keys, values);
  }

  absl::Status ParseColumn(absl::string_view line, int64_t number,
                           int64_t column, Tensor& tensor) const {
    if (line.empty()) return InvalidArgument("the line is empty");
    if (column == kWholeLine) return ParseElement(line, tensor, number);
    if (column == kLineNumber) {
      if (tensor.dtype() != DType::kInt64)
        return InvalidArgument("line numbers are int64, not ", tensor.dtype());
      tensor.data<uint64_t>()[number] = static_cast<uint64_t>(number) + offset_;
      return absl::OkStatus();
    }
    if (std::count(line.begin(), line.end(), delimiter_[0]) < column)
      return InvalidArgument("there is no column ", column);
    for (int64_t skipped = 0; skipped < column; ++skipped)
      TakeUntil(line, delimiter_[0]);
    return ParseElement(TakeUntil(line, delimiter_[0]), tensor, number);
  }

  const FileAccess* const files_;
  const int64_t key_column_;
  const int64_t value_column_;
  const int64_t vocab_size_;
  const int64_t offset_;
  const std::string delimiter_;
};

}  // namespace

void AddTableKernels(KernelRegistry& kernels) {
  const auto add_versions = [&](const std::string& op,
                                const KernelFactory& factory) {
    kernels.Add(op, factory);
    kernels.Add(op + "V2", factory);
  };
  for (const std::string op :
       {"HashTable", "MutableHashTable", "MutableHashTableOfTensors"}) {
    const KernelFactory factory = KernelOf<TableHandle>();
    add_versions(op, factory);
    kernels.Add("Anonymous" + op, factory);
  }
  add_versions("InitializeTable", Storing(KernelOf<TableKernel>(Initialize)));
  add_versions("InitializeTableFromTextFile",
               KernelOf<InitializeFromTextFile>());
  add_versions("LookupTableExport", KernelOf<TableKernel>(Export));
  add_versions("LookupTableFind", KernelOf<TableKernel>(Find));
  add_versions("LookupTableImport", Storing(KernelOf<TableKernel>(Import)));
  add_versions("LookupTableInsert", Storing(KernelOf<TableKernel>(Insert)));
  add_versions("LookupTableSize", KernelOf<TableKernel>(Size));
  kernels.Add("LookupTableRemoveV2", KernelOf<TableKernel>(Remove));
}

}  // namespace troupe
