#include "runtime/stablehlo/saved/bytecode.h"

#include <array>
#include <bit>
#include <utility>

#include "runtime/stablehlo/saved/byte_reader.h"
#include "runtime/stablehlo/saved/entries.h"
#include "runtime/stablehlo/saved/op_specs.h"

namespace troupe::saved {
namespace {

// The first version of the bytecode that has each feature.
enum BytecodeVersion : uint8_t {
  kWithDialectVersions = 1,
  kWithNestedSections = 2,
  kWithUseOrders = 3,
  kWithOptionalLocations = 4,
  kWithProperties = 5,
  kNewestBytecode = 6,
};

enum SectionId : uint8_t {
  kStringSection = 0,
  kDialectSection = 1,
  kEntrySection = 2,
  kEntrySizeSection = 3,
  kOpSection = 4,
  kPropertySection = 8,
  kSectionCount = 9,
};

// The bits of the byte that says which parts an op has.
enum OpPart : uint8_t {
  kHasDictionary = 1,
  kHasResults = 2,
  kHasOperands = 4,
  kHasSuccessors = 8,
  kHasRegions = 16,
  kHasUseOrders = 32,
  kHasProperties = 64,
  kHasUnknownPart = 128,
};

// An op's dictionary is searched by name each time that the op is reached.
constexpr size_t kMostDictionaryItems = 256;

class BytecodeReader {
 public:
  explicit BytecodeReader(absl::string_view bytes) : bytes_(bytes) {}

  absl::StatusOr<Module> Read() && {
    TROUPE_RETURN_IF_ERROR(ReadSections());
    if (!ReadStrings() || !ReadOpNames() || !ReadProperties())
      return Malformed("a table cannot be decoded");
    TROUPE_RETURN_IF_ERROR(ReadEntries());
    ByteReader in(sections_[kOpSection]);
    Scope scope;
    Region top = ReadBlock(in, scope, 0, 0);
    if (!in.ok()) return Malformed("its ops cannot be decoded");
    if (top.ops.size() != 1 || top.ops[0].name != "module" ||
        top.ops[0].regions.size() != 1 || !top.ops[0].regions[0].args.empty())
      return Malformed("it is not one module");
    return Collect(top.ops[0].regions[0]);
  }

 private:
  struct OpName {
    absl::string_view dialect;
    absl::string_view name;
  };

  // The module's number of each value that is in sight, by its number in the
  // bytecode. A value that is not yet defined has -1.
  using Scope = std::vector<int>;

  std::pair<size_t, absl::string_view> ReadSection(ByteReader& in) const {
    const uint64_t id = in.Fixed(1);
    const uint64_t size = in.Number();
    if ((id & 128) != 0) {
      const uint64_t alignment = in.Number();
      if (!std::has_single_bit(alignment)) in.Fail();
      if (in.ok())
        in.Bytes((bytes_.data() - in.rest().data()) & (alignment - 1));
    }
    return {id & 127, in.Bytes(size)};
  }

  absl::Status ReadSections() {
    ByteReader in(bytes_);
    if (in.Bytes(4) != "ML\xefR") return Malformed("it is not MLIR bytecode");
    version_ = in.Number();
    if (version_ > kNewestBytecode) {
      return Unimplemented("the saved module is in version ", version_,
                           " of MLIR's bytecode, which is too new to read");
    }
    in.Bytes(in.rest().find('\0'));  // The producer's name.
    in.Bytes(1);
    while (!in.rest().empty()) {
      const auto [id, bytes] = ReadSection(in);
      if (id >= kSectionCount || !sections_[id].empty()) in.Fail();
      if (in.ok()) sections_[id] = bytes;
    }
    return in.ok() ? absl::OkStatus() : Malformed("its sections do not add up");
  }

  // The sizes come first, from the last to the first, and count a final zero.
  bool ReadStrings() {
    ByteReader in(sections_[kStringSection]);
    std::vector<uint64_t> sizes(in.Count());
    for (uint64_t& size : sizes) size = in.Number();
    for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) {
      strings_.push_back(in.Bytes(*size - 1));
      in.Bytes(1);
    }
    return in.ok();
  }

  uint64_t NumberWithFlagSince(ByteReader& in, BytecodeVersion first,
                               bool& flag) const {
    if (version_ < first) return in.Number();
    const ByteReader::Flagged both = in.NumberAndFlag();
    flag = both.flag;
    return both.number;
  }

  bool ReadOpNames() {
    ByteReader in(sections_[kDialectSection]);
    dialects_.resize(in.Count());
    for (absl::string_view& dialect : dialects_) {
      bool versioned = false;
      dialect = in.Pick(
          strings_, NumberWithFlagSince(in, kWithDialectVersions, versioned));
      if (versioned) ReadSection(in);
    }
    if (version_ >= kWithOptionalLocations) in.Number();  // How many follow.
    while (!in.rest().empty()) {
      const absl::string_view dialect = in.Pick(dialects_);
      for (size_t left = in.Count(); left > 0; --left) {
        bool registered = false;
        op_names_.push_back(
            {dialect, in.Pick(strings_, NumberWithFlagSince(in, kWithProperties,
                                                            registered))});
      }
    }
    return in.ok();
  }

  bool ReadProperties() {
    if (sections_[kPropertySection].empty()) return true;
    ByteReader in(sections_[kPropertySection]);
    properties_.resize(in.Count());
    for (absl::string_view& bytes : properties_) bytes = in.Bytes(in.Number());
    return in.ok();
  }

  absl::Status ReadEntries() {
    ByteReader in(sections_[kEntrySizeSection]);
    ByteReader data(sections_[kEntrySection]);
    const size_t attr_count = in.Count();
    const size_t type_count = in.Count();
    std::vector<EncodedEntry> all;
    while (!in.rest().empty()) {
      const absl::string_view dialect = in.Pick(dialects_);
      for (size_t left = in.Count(); left > 0; --left) {
        const auto [size, is_binary] = in.NumberAndFlag();
        all.push_back({dialect, data.Bytes(size), is_binary});
      }
    }
    if (!in.ok() || !data.ok() || all.size() != attr_count + type_count)
      return Malformed("the sizes of its attributes do not add up");
    const absl::Span<const EncodedEntry> span(all);
    TROUPE_ASSIGN_OR_RETURN(entries_,
                            DecodeEntries(span.subspan(attr_count),
                                          span.first(attr_count), strings_));
    for (const auto& type : entries_.types) types_.push_back(type.get());
    return absl::OkStatus();
  }

  // The order of a value's uses means nothing to the program.
  static void SkipUseOrders(ByteReader& in, size_t values) {
    for (size_t left = values > 1 ? in.Count() : 1; left > 0; --left) {
      if (values > 1) in.Number();
      for (size_t n = in.CheckCount(in.NumberAndFlag().number); n > 0; --n)
        in.Number();
    }
  }

  void Define(ByteReader& in, absl::Span<Definition> definitions, Scope& scope,
              size_t& next) {
    for (Definition& definition : definitions) {
      if (next >= scope.size()) return in.Fail();
      scope[next++] = definition.value = value_count_++;
    }
  }

  // Its values take the places in `scope` from `next` on.
  Region ReadBlock(ByteReader& in, Scope& scope, size_t next, int depth) {
    Region region;
    const auto [op_count, has_args] = in.NumberAndFlag();
    if (has_args) {
      region.args.resize(in.Count());
      for (Definition& arg : region.args) {
        bool located = true;
        arg.type = in.Pick(
            types_, NumberWithFlagSince(in, kWithOptionalLocations, located));
        if (located) in.Number();
      }
      if (version_ >= kWithUseOrders && in.Fixed(1) != 0)
        SkipUseOrders(in, region.args.size());
      Define(in, absl::MakeSpan(region.args), scope, next);
    }
    while (in.ok() && region.ops.size() < op_count) {
      region.ops.push_back(ReadOp(in, scope, depth));
      Define(in, absl::MakeSpan(region.ops.back().results), scope, next);
    }
    return region;
  }

  Region ReadRegion(ByteReader& in, Scope& scope, int depth) {
    const uint64_t blocks = in.Number();
    if (blocks > 1 || depth > kMostNesting) in.Fail();
    if (blocks == 0 || !in.ok()) return {};
    // Each value takes a byte somewhere, which bounds the sum over all regions.
    const size_t outer = scope.size();
    const size_t values = in.Count();
    values_declared_ += values;
    if (values_declared_ > bytes_.size()) in.Fail();
    if (!in.ok()) return {};
    scope.resize(outer + values, -1);
    Region region = ReadBlock(in, scope, outer, depth);
    scope.resize(outer);
    return region;
  }

  void ReadRegions(ByteReader& in, Scope& scope, int depth, Op& op) {
    const auto [count, isolated] = in.NumberAndFlag();
    const bool nested = isolated && version_ >= kWithNestedSections;
    ByteReader section(nested ? ReadSection(in).second : "");
    ByteReader& from = nested ? section : in;
    Scope fresh;
    while (from.ok() && op.regions.size() < count)
      op.regions.push_back(ReadRegion(from, isolated ? fresh : scope, depth));
    if (!from.ok()) in.Fail();
  }

  // An op's own attributes are its properties, which are saved without names.
  // Before there were properties, they were in its dictionary with the others.
  void ReadAttrs(ByteReader& in, uint64_t parts, Op& op) const {
    if ((parts & kHasDictionary) != 0) {
      op.extras = in.Pick(entries_.attrs);
      if (in.ok() && op.extras->items.size() > kMostDictionaryItems) in.Fail();
    }
    const bool has_properties = (parts & kHasProperties) != 0;
    ByteReader properties(has_properties ? in.Pick(properties_) : "");
    const OpSpec* spec = FindOpSpec(op);
    if (spec == nullptr) return;
    for (const absl::string_view name : spec->attrs) {
      AttrPtr value = has_properties ? properties.Pick(entries_.attrs)
                      : op.extras    ? op.extras->Find(name)
                                     : nullptr;
      if (value == nullptr) return in.Fail();
      op.attrs.push_back({name, std::move(value)});
    }
    if (!properties.rest().empty()) in.Fail();
  }

  Op ReadOp(ByteReader& in, Scope& scope, int depth) {
    const OpName name = in.Pick(op_names_);
    Op op{.dialect = name.dialect, .name = name.name};
    const uint64_t parts = in.Fixed(1);
    if ((parts & (kHasSuccessors | kHasUnknownPart)) != 0) in.Fail();
    in.Number();  // Its location.
    ReadAttrs(in, parts, op);
    if ((parts & kHasResults) != 0) op.results.resize(in.Count());
    for (Definition& result : op.results) result.type = in.Pick(types_);
    if ((parts & kHasOperands) != 0) op.operands.resize(in.Count());
    for (int& operand : op.operands) {
      operand = in.Pick(scope);
      if (operand < 0) in.Fail();
    }
    if ((parts & kHasUseOrders) != 0) SkipUseOrders(in, op.results.size());
    if ((parts & kHasRegions) != 0) ReadRegions(in, scope, depth + 1, op);
    return op;
  }

  absl::StatusOr<Module> Collect(Region& body) {
    Module module{.types = std::move(entries_.types),
                  .value_count = value_count_,
                  .saved_bytes = bytes_.size()};
    for (Op& op : body.ops) {
      if (!op.results.empty()) return Malformed("a value is in no function");
      if (op.dialect == "sdy" && op.name == "mesh") continue;
      if (op.dialect != "vhlo" || op.name != "func_v1")
        return UnsupportedOp(op);
      const absl::string_view name = FindAttr(op.attrs, "sym_name")->bytes;
      if (op.regions.size() != 1 ||
          !module.functions.emplace(name, std::move(op.regions[0])).second)
        return Malformed("a function does not have one body");
    }
    return module;
  }

  const absl::string_view bytes_;
  uint64_t version_ = 0;
  std::array<absl::string_view, kSectionCount> sections_;
  std::vector<absl::string_view> strings_;
  std::vector<absl::string_view> dialects_;
  std::vector<OpName> op_names_;
  std::vector<absl::string_view> properties_;
  Entries entries_;
  std::vector<const Type*> types_;
  size_t values_declared_ = 0;
  int value_count_ = 0;
};

}  // namespace

absl::StatusOr<Module> ReadModule(absl::string_view bytes) {
  return BytecodeReader(bytes).Read();
}

}  // namespace troupe::saved
