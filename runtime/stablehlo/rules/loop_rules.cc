// While.
//
// The body is first translated as if nothing changed from one iteration to the
// next. Whatever does change is then carried, and the body translated again,
// until that holds. So constants and shapes stay known inside the loop, and a
// variable is carried only if the loop writes it.
#include <algorithm>
#include <map>

#include "runtime/stablehlo/rule.h"
#include "runtime/stablehlo/rules/trip_count.h"
#include "runtime/stablehlo/rules/truth.h"

namespace troupe::hlo {
namespace {

// Nothing can stop a device in a loop, so a longer one is left to the host.
constexpr int64_t kMostTrips = int64_t{1} << 16;

class Loop {
 public:
  explicit Loop(OpContext& op)
      : op_(op),
        translator_(op.translator()),
        builder_(op.builder()),
        before_(translator_.State()),
        entry_(op.symbols()) {
    entry_.insert(entry_.end(), before_.begin(), before_.end());
  }

  absl::Status Translate() {
    Block unused;
    TROUPE_ASSIGN_OR_RETURN(const Value starts, Condition(unused, entry_));
    if (starts.AsInt() == 0) return op_.Give(op_.symbols());
    TROUPE_RETURN_IF_ERROR(Settle());
    TROUPE_RETURN_IF_ERROR(Count());
    TROUPE_RETURN_IF_ERROR(Settle());
    return Emit();
  }

 private:
  // The index of a symbol, and that of one of its parts.
  using Place = std::pair<size_t, size_t>;

  static Value& At(Symbols& symbols, Place place) {
    return *PartsOf(symbols[place.first])[place.second];
  }

  Value TripNumber(int64_t number) {
    return builder_.Integer(DType::kInt32, number);
  }

  // The loop's values when it has made `trips`, given the carried ones.
  Symbols ValuesAfter(Value trips, absl::Span<const Value> carried) {
    Symbols symbols = entry_;
    for (const auto& [place, step] : changing_) {
      Value& value = At(symbols, place);
      if (!step) {
        value = carried[0];
        carried.remove_prefix(1);
      } else if (const std::optional<int64_t> known = trips.AsInt()) {
        value = value + builder_.Integer(value.dtype(), *known * *step);
      } else {
        value = value + Convert(trips, value.dtype()) *
                            builder_.Integer(value.dtype(), *step);
      }
    }
    return symbols;
  }

  // `trips`, and then the parts that are carried.
  std::vector<Value> Carried(Value trips, Symbols& symbols) {
    std::vector<Value> values = {trips};
    for (const auto& [place, step] : changing_) {
      if (!step) values.push_back(At(symbols, place));
    }
    return values;
  }

  // Starts a region afresh, and gives the loop's values within it.
  Symbols Open(Block& block) {
    block = {};
    for (const Value value : Carried(TripNumber(0), entry_))
      block.arguments.push_back(builder_.Argument(value.type()));
    const Builder::Scope scope(builder_, block);
    return ValuesAfter(block.arguments[0],
                       absl::MakeSpan(block.arguments).subspan(1));
  }

  // The function's results, and then the state after it.
  absl::StatusOr<Symbols> Call(const char* attr, Block& block,
                               Symbols symbols) {
    const Translator::Region region(translator_, block);
    translator_.SetState(absl::MakeSpan(symbols).subspan(op_.num_inputs()));
    symbols.resize(op_.num_inputs());
    absl::StatusOr<Symbols> results =
        translator_.Call(op_.attrs().Find(attr)->functions[0], symbols);
    const Symbols after = translator_.State();
    translator_.SetState(before_);
    if (results.ok())
      results->insert(results->end(), after.begin(), after.end());
    return results;
  }

  absl::StatusOr<Value> Condition(Block& block, const Symbols& symbols) {
    TROUPE_ASSIGN_OR_RETURN(const Symbols results,
                            Call("cond", block, symbols));
    TROUPE_REQUIRE(results.size() == before_.size() + 1 &&
                   std::holds_alternative<Value>(results[0]));
    for (size_t i = 0; i < before_.size(); ++i) {
      const auto* after = std::get_if<Value>(&results[i + 1]);
      const auto* given = std::get_if<Value>(&symbols[op_.num_inputs() + i]);
      if (after != nullptr && (given == nullptr || *after != *given))
        return Unimplemented("its condition writes or checks something");
    }
    const Builder::Scope scope(builder_, block);
    return TruthOf(std::get<Value>(results[0]));
  }

  // Translates the body until its results have the form of its arguments.
  absl::Status Settle() {
    for (bool changed = true; std::exchange(changed, false);) {
      const int first_inner = builder_.next_id();
      for (Symbol& symbol : entry_) {
        if (auto* list = std::get_if<List>(&symbol)) list->only.reset();
      }
      inside_ = Open(body_);
      TROUPE_ASSIGN_OR_RETURN(results_, Call("body", body_, inside_));
      TROUPE_REQUIRE(results_.size() == entry_.size());
      for (size_t i = 0; i < entry_.size(); ++i) {
        TROUPE_ASSIGN_OR_RETURN(
            const bool has_new_form,
            Generalize(entry_[i], results_[i], first_inner));
        {
          const Builder::Scope scope(builder_, body_);
          TROUPE_RETURN_IF_ERROR(
              Generalize(results_[i], entry_[i], first_inner).status());
        }
        TROUPE_RETURN_IF_ERROR(builder_.status());
        changed |= NoteChanges(i) || has_new_form;
      }
    }
    return absl::OkStatus();
  }

  // Whether a part of a symbol is newly seen to change.
  bool NoteChanges(size_t index) {
    const std::vector<Value*> first = PartsOf(entry_[index]);
    const std::vector<Value*> next = PartsOf(results_[index]);
    bool is_new = false;
    for (size_t part = 0; part < first.size(); ++part) {
      if (*first[part] != *next[part])
        is_new |= changing_.try_emplace({index, part}).second;
    }
    return is_new;
  }

  // Finds the counters, which need no carrying, and from them the number of
  // trips and the room that growing lists need.
  absl::Status Count() {
    Block unused;
    TROUPE_ASSIGN_OR_RETURN(const Value condition, Condition(unused, inside_));
    std::vector<Counter> counters;
    for (auto& [place, step] : changing_) {
      step = OffsetFrom(At(inside_, place), At(results_, place));
      if (step)
        counters.push_back({At(inside_, place), At(entry_, place), *step});
    }
    trips_ = CountTrips(condition, counters);
    if (trips_.is_exact && trips_.most > kMostTrips)
      return Unimplemented("it runs more than ", kMostTrips, " times");
    for (const auto& [place, step] : changing_) {
      auto* list = std::get_if<List>(&entry_[place.first]);
      // A loop around this one has made room, if only a run knows the size.
      if (list == nullptr || place.second != 0 || !list->size.AsInt() ||
          step.value_or(1) <= 0)
        continue;
      int64_t room = list->max_items;
      if (step && trips_.most <= kMostTrips) {
        const int64_t needed = *list->size.AsInt() + trips_.most * *step;
        room = room < 0 ? needed : std::min(room, needed);
      }
      if (room < 0 || room > kMostTrips)
        return Unimplemented("only a run knows how long its lists grow");
      list->capacity = std::max(list->capacity, room);
      if (list->items) list->Stack(*list->ItemShape());
    }
    return absl::OkStatus();
  }

  absl::Status Emit() {
    {
      const Builder::Scope scope(builder_, body_);
      builder_.Return(Carried(body_.arguments[0] + 1, results_));
    }
    Block test;
    const Symbols tested = Open(test);
    const Value most = TripNumber(std::min(trips_.most, kMostTrips));
    Value goes_on = builder_.Integer(DType::kBool, 1);
    if (!trips_.is_exact) {
      TROUPE_ASSIGN_OR_RETURN(goes_on, Condition(test, tested));
    }
    {
      const Builder::Scope scope(builder_, test);
      builder_.Return({goes_on & (test.arguments[0] < most)});
    }
    const std::vector<Value> operands = Carried(TripNumber(0), entry_);
    std::vector<TensorType> types;
    for (const Value operand : operands) types.push_back(operand.type());
    const std::vector<Value> last = builder_.EmitMany(
        "stablehlo.while", operands, types, "", {test, body_});
    Symbols symbols = ValuesAfter(trips_.is_exact ? most : last[0],
                                  absl::MakeSpan(last).subspan(1));
    translator_.SetState(absl::MakeSpan(symbols).subspan(op_.num_inputs()));
    if (trips_.most > kMostTrips) op_.Check(last[0] < most);
    symbols.resize(op_.num_inputs());
    return op_.Give(std::move(symbols));
  }

  OpContext& op_;
  Translator& translator_;
  Builder& builder_;
  const Symbols before_;  // The translator's state.
  // The loop's values and then the state: before the loop, at the start of the
  // body, and at its end.
  Symbols entry_;
  Symbols inside_;
  Symbols results_;
  // The parts that change. A counter has the step by which it does.
  std::map<Place, std::optional<int64_t>> changing_;
  Block body_;
  Trips trips_;
};

}  // namespace

void AddLoopRules(Rules& rules) {
  rules.Add("StatelessWhile While XlaWhile",
            {.translate = [](OpContext& op) { return Loop(op).Translate(); },
             .takes_any_type = true});
}

}  // namespace troupe::hlo
