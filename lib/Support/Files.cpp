//===- Files.cpp - Writes files whole or not at all -----------------------===//

#include "pkb/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/ToolOutputFile.h"

#include <list>

using namespace llvm;
using namespace mlir::pkb;
namespace fs = llvm::sys::fs;

static Error fill(const OutputFile &file, raw_fd_ostream &os) {
  file.write(os);
  os.flush();
  std::error_code code = os.error();
  os.clear_error();
  return code ? createFileError(file.path, code) : Error::success();
}

static bool canReplace(StringRef path) {
  fs::file_status status;
  return path != "-" && (fs::status(path, status, /*follow=*/false) ||
                         fs::is_regular_file(status));
}

Error mlir::pkb::writeFiles(ArrayRef<OutputFile> files) {
  // Not TempFile, which takes each '%' in a path for a random digit.
  std::string suffix = "." + utohexstr(sys::Process::GetRandomNumber());
  std::list<ToolOutputFile> drafts;
  SmallVector<const OutputFile *> others;
  for (const OutputFile &file : files) {
    if (!canReplace(file.path)) {
      others.push_back(&file);
      continue;
    }
    std::error_code code;
    drafts.emplace_back(file.path + suffix, code, fs::OF_None);
    if (Error error = code ? createFileError(file.path, code)
                           : fill(file, drafts.back().os()))
      return error;
  }
  for (const OutputFile *file : others) {
    std::error_code code;
    raw_fd_ostream os(file->path, code);
    if (Error error =
            code ? createFileError(file->path, code) : fill(*file, os))
      return error;
  }
  for (ToolOutputFile &draft : drafts) {
    StringRef path = StringRef(draft.outputFilename()).drop_back(suffix.size());
    if (std::error_code code = fs::rename(draft.outputFilename(), path))
      return createFileError(path, code);
  }
  return Error::success();
}
