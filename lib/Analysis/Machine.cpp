//===- Machine.cpp - What the compiler knows of the hardware --------------===//

#include "pkb/Machine.h"

#include "Graph/GraphOps.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::pkb;
namespace json = llvm::json;

/// These are written as a user's file is. All others fall back on the first.
constexpr std::array<std::pair<StringLiteral, StringLiteral>, 4> kMachines{{
    {"h100-nvlink", R"({
      "sms": 132, "shares_gpu": false, "ranks_per_host": 1024,
      "tflops": 815, "memory_gb_per_s": 3000,
      "link_gb_per_s": 345, "link_latency_us": 3,
      "network_gb_per_s": 45, "network_latency_us": 10})"},
    {"h100-pcie", R"({
      "sms": 114, "tflops": 500, "memory_gb_per_s": 1850,
      "link_gb_per_s": 45, "link_latency_us": 4})"},
    {"h100-shared", R"({"shares_gpu": true, "link_latency_us": 1})"},
    {"h100-hosts", R"({"ranks_per_host": 8})"},
}};

template <typename... Values>
static llvm::Error refuse(const char *format, Values &&...values) {
  return llvm::createStringError(
      llvm::formatv(format, std::forward<Values>(values)...).str());
}

static llvm::Error setField(Machine &machine, StringRef key,
                            const json::Value &value) {
  constexpr double kLeast = 1e-3, kMost = 1e6;
  auto setCount = [&](int64_t &field) {
    field = value.getAsInteger().value_or(0);
    return field >= 1 && field <= static_cast<int64_t>(kMost)
               ? llvm::Error::success()
               : refuse("expected '{0}' to be a whole number from 1 to a "
                        "million, found {1}",
                        key, value);
  };
  auto setNumber = [&](double &field, double unit) {
    double number = value.getAsNumber().value_or(0);
    field = number * unit;
    return number >= kLeast && number <= kMost
               ? llvm::Error::success()
               : refuse("expected '{0}' to be a number from 0.001 to a "
                        "million, found {1}",
                        key, value);
  };
  auto setFlag = [&](bool &field) {
    field = value.getAsBoolean().value_or(false);
    return value.getAsBoolean()
               ? llvm::Error::success()
               : refuse("expected '{0}' to be true or false, found {1}", key,
                        value);
  };
  const std::pair<StringLiteral, std::function<llvm::Error()>> fields[] = {
      {"sms", [&] { return setCount(machine.sms); }},
      {"shares_gpu", [&] { return setFlag(machine.sharesGpu); }},
      {"ranks_per_host", [&] { return setCount(machine.ranksPerHost); }},
      {"tflops", [&] { return setNumber(machine.flopRate, 1e6); }},
      {"memory_gb_per_s", [&] { return setNumber(machine.memoryRate, 1e3); }},
      {"link_gb_per_s", [&] { return setNumber(machine.linkRate, 1e3); }},
      {"link_latency_us", [&] { return setNumber(machine.linkLatency, 1); }},
      {"network_gb_per_s", [&] { return setNumber(machine.networkRate, 1e3); }},
      {"network_latency_us",
       [&] { return setNumber(machine.networkLatency, 1); }}};
  for (const auto &[name, set] : fields)
    if (name == key)
      return set();
  return refuse("unknown field '{0}'; expected one of {1}", key,
                llvm::join(llvm::make_first_range(fields), ", "));
}

/// Expects text that opens an object.
static llvm::Error setFields(Machine &machine, StringRef text) {
  // The parser would follow any nesting down the stack.
  if (text.contains('[') || text.count('{') > 1)
    return refuse("expected a JSON object of numbers and booleans");
  llvm::Expected<json::Value> value = json::parse(text);
  if (!value)
    return value.takeError();
  for (const auto *field : json::sortedElements(*value->getAsObject()))
    if (llvm::Error error = setField(machine, field->first, field->second))
      return error;
  return llvm::Error::success();
}

bool Machine::isName(StringRef description) {
  return llvm::is_contained(llvm::make_first_range(kMachines), description);
}

llvm::Expected<Machine> Machine::parse(StringRef description) {
  for (auto [name, fields] : kMachines)
    if (name == description)
      description = fields;
  if (!description.ltrim().starts_with("{"))
    return refuse("unknown machine '{0}'; expected one of {1}, or a JSON "
                  "object in a file",
                  description.take_front(200),
                  llvm::join(llvm::make_first_range(kMachines), ", "));
  Machine machine = {};
  llvm::cantFail(setFields(machine, kMachines.front().second));
  if (llvm::Error error = setFields(machine, description))
    return error;
  return machine;
}

FailureOr<Machine> Machine::get(StringRef description, MLIRContext *context) {
  llvm::Expected<Machine> machine = parse(description);
  if (!machine)
    return emitError(UnknownLoc::get(context),
                     llvm::toString(machine.takeError()));
  return *machine;
}

FailureOr<int64_t> pkb::getSMsPerRank(StringRef machine, Operation *op) {
  FailureOr<Machine> found = Machine::get(machine, op->getContext());
  if (failed(found))
    return failure();
  return found->getSMsPerRank(getWorldSize(op));
}
