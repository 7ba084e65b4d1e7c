//===- OpError.h - An error that names ops ----------------------*- C++ -*-===//
//
// The simulator hands its errors to a caller as text, and the protocol check
// reports them as diagnostics. This error can become either.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_OPERROR_H
#define PKB_SIMULATOR_OPERROR_H

#include "mlir/IR/Operation.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"

#include <string>
#include <utility>
#include <vector>

namespace mlir::pkb::sim {

/// Something said of an op, worded to follow the op's name.
struct Remark {
  template <typename... Values>
  Remark(Operation *op, const char *format, Values &&...values)
      : op(op), text(llvm::formatv(format, std::forward<Values>(values)...)) {}

  Operation *op;
  std::string text;
};

class OpError : public llvm::ErrorInfo<OpError> {
public:
  // NOLINTNEXTLINE(readability-identifier-naming): ErrorInfo wants this name.
  static char ID;

  /// The first remark is the error, and the others are its notes.
  explicit OpError(std::vector<Remark> remarks) : remarks(std::move(remarks)) {}

  void emit() const;
  void log(raw_ostream &stream) const override;
  std::error_code convertToErrorCode() const override {
    return llvm::inconvertibleErrorCode();
  }

private:
  std::vector<Remark> remarks;
};

inline llvm::Error makeError(std::vector<Remark> remarks) {
  return llvm::make_error<OpError>(std::move(remarks));
}

template <typename... Values>
llvm::Error makeError(Operation *op, const char *format, Values &&...values) {
  return makeError({Remark(op, format, std::forward<Values>(values)...)});
}

/// Gives the value, or reports its `OpError` as a diagnostic.
template <typename T>
FailureOr<T> orDiagnose(llvm::Expected<T> result) {
  if (result)
    return std::move(*result);
  llvm::handleAllErrors(result.takeError(),
                        [](const OpError &error) { error.emit(); });
  return failure();
}

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_OPERROR_H
