//===- CodeGeneration.cpp - Takes NVVM through LLVM to PTX ----------------===//

#include "pkb/Target.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/IPO/Internalize.h"

using namespace mlir;
using namespace mlir::pkb;

constexpr StringLiteral kTriple = "nvptx64-nvidia-cuda";

static const llvm::Target &initializeNVPTX() {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();

  // The back end takes these only as flags. Our LLVM is hidden, so they reach
  // no other user of LLVM in the process.
  auto setFlag = [](StringRef name, StringRef value) {
    llvm::cl::getRegisteredOptions()[name]->addOccurrence(0, name, value);
  };
  // Addresses in shared memory take one register instead of two.
  setFlag("nvptx-short-ptr", "true");
  // Blackwell's paired arithmetic would tie values to pairs of registers.
  setFlag("nvptx-no-f32x2", "true");
  // libdevice approximates square roots and quotients unless told otherwise.
  setFlag("nvvm-reflect-add", "__CUDA_PREC_SQRT=1");
  setFlag("nvvm-reflect-add", "__CUDA_PREC_DIV=1");

  std::string error;
  return *llvm::TargetRegistry::lookupTarget(llvm::Triple(kTriple), error);
}

static std::unique_ptr<llvm::TargetMachine> createMachine(StringRef target) {
  static const llvm::Target &nvptx = initializeNVPTX();
  llvm::TargetOptions options;
  // Fusing a product into a sum would drop one of the program's roundings.
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(nvptx.createTargetMachine(
      llvm::Triple(kTriple), target, "+ptx87", options, std::nullopt,
      std::nullopt, llvm::CodeGenOptLevel::Aggressive));
}

/// Copies in the functions of libdevice that `module` calls, as internal ones.
static llvm::Error linkLibdevice(llvm::Module &module, StringRef path) {
  if (llvm::none_of(module, [](const llvm::Function &function) {
        return function.getName().starts_with("__nv_");
      }))
    return llvm::Error::success();
  llvm::SMDiagnostic diagnostic;
  std::unique_ptr<llvm::Module> library =
      llvm::getLazyIRFileModule(path, diagnostic, module.getContext());
  if (!library)
    return llvm::createStringError("cannot read '" + path +
                                   "': " + diagnostic.getMessage());
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());

  auto internalize = [](llvm::Module &linked, const llvm::StringSet<> &added) {
    llvm::internalizeModule(linked, [&](const llvm::GlobalValue &value) {
      return !added.contains(value.getName());
    });
  };
  if (llvm::Linker::linkModules(module, std::move(library),
                                llvm::Linker::LinkOnlyNeeded, internalize))
    return llvm::createStringError("cannot link '" + path + "'");
  module.addModuleFlag(llvm::Module::Override, "nvvm-reflect-ftz", 0U);
  return llvm::Error::success();
}

/// Where a kernel has very many calls, libdevice's longer functions stay calls.
static void limitInlining(llvm::Module &module) {
  constexpr size_t kMaxCalls = 96, kShortInstructions = 16;
  SmallVector<llvm::Function *> functions;
  size_t calls = 0;
  for (llvm::Function &function : module) {
    if (function.getName().starts_with("__nv_") &&
        function.getInstructionCount() > kShortInstructions) {
      functions.push_back(&function);
      calls += function.getNumUses();
    }
  }
  if (calls <= kMaxCalls)
    return;
  for (llvm::Function *function : functions) {
    function->removeFnAttr(llvm::Attribute::AlwaysInline);
    function->addFnAttr(llvm::Attribute::NoInline);
  }
}

static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  // The tile level has already chosen every vector's width.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopVectorization = false;
  tuning.SLPVectorization = false;

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine, tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O3)
      .run(module, modules);
}

/// Expects a module that defines one kernel, or none.
static llvm::Expected<std::string>
printPTX(llvm::Module &module, StringRef target, const CudaToolkit &toolkit) {
  if (llvm::Error error = linkLibdevice(module, toolkit.libdevice))
    return error;
  std::unique_ptr<llvm::TargetMachine> machine = createMachine(target);
  limitInlining(module);
  optimize(module, *machine);

  // Other kernels have their own copies, which end up in the same file.
  for (llvm::GlobalValue &value : module.global_values())
    if (value.hasLocalLinkage())
      value.setName(value.getName() + "_of_" + module.getName());

  SmallString<0> ptx;
  llvm::raw_svector_ostream stream(ptx);
  llvm::legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, stream, nullptr,
                                   llvm::CodeGenFileType::AssemblyFile))
    return llvm::createStringError("this LLVM cannot print PTX");
  passes.run(module);
  return std::string(ptx);
}

template <typename Product>
static CodeGenerator::Outcome<Product> settle(llvm::Expected<Product> result) {
  if (!result)
    return {{}, llvm::toString(result.takeError())};
  return {std::move(*result), {}};
}

const CodeGenerator::Pending<std::string> *
CodeGenerator::startFunction(ModuleOp module) {
  auto context = std::make_shared<llvm::LLVMContext>();
  std::unique_ptr<llvm::Module> translated =
      translateModuleToLLVMIR(module, *context, module.getName().value_or(""));
  if (!translated)
    return nullptr;
  std::string text;
  llvm::raw_string_ostream(text) << *translated;
  auto [entry, isNew] = functions.try_emplace(text);
  // The LLVM context owns the module from here, and frees it with itself.
  if (isNew)
    entry->second =
        pool.async([this, context, ir = translated.release()]() mutable {
          auto outcome = settle(printPTX(*ir, target, toolkit));
          context.reset();
          return outcome;
        });
  return &entry->second;
}

/// Moves `function` into a module of its own, with copies of what it refers to.
static OwningOpRef<ModuleOp> isolate(LLVM::LLVMFuncOp function,
                                     const SymbolTable &symbols) {
  OwningOpRef<ModuleOp> module =
      ModuleOp::create(function.getLoc(), function.getSymName());
  SetVector<StringAttr> names;
  function.walk([&](Operation *op) {
    if (auto address = dyn_cast<LLVM::AddressOfOp>(op))
      names.insert(address.getGlobalNameAttr().getAttr());
    else if (auto call = dyn_cast<LLVM::CallOp>(op))
      names.insert(call.getCalleeAttr().getAttr());
  });
  for (StringAttr name : names)
    module->push_back(symbols.lookup(name)->clone());
  function->moveBefore(module->getBody(), module->getBody()->end());
  return module;
}

/// Gives the source files that `ptx` names their numbers among all `sources`.
static std::string
renumberSources(StringRef ptx, llvm::MapVector<StringRef, size_t> &sources) {
  auto lines = llvm::split(ptx, '\n');
  DenseMap<StringRef, size_t> numbers;
  for (StringRef line : lines) {
    if (!line.consume_front("\t.file\t"))
      continue;
    auto [number, name] = line.split(' ');
    numbers[number] = sources.insert({name, sources.size() + 1}).first->second;
  }
  std::string text;
  for (StringRef line : lines) {
    if (line.consume_front("\t.loc\t")) {
      auto [number, place] = line.split(' ');
      text += llvm::formatv("\t.loc\t{0} {1}\n", numbers.at(number), place);
    } else if (!line.starts_with("\t.file\t")) {
      text += (line + "\n").str();
    }
  }
  return text;
}

/// Joins files of PTX, which all start with the same directives.
static llvm::Expected<std::string>
join(ArrayRef<CodeGenerator::Pending<std::string>> files) {
  std::string ptx;
  llvm::MapVector<StringRef, size_t> sources;
  for (const auto &file : files) {
    if (!file.get().error.empty())
      return llvm::createStringError(file.get().error);
    StringRef text = file.get().product;
    ptx += renumberSources(
        ptx.empty() ? text : text.split(".address_size 64\n").second, sources);
  }
  for (auto [name, number] : sources)
    ptx += llvm::formatv("\t.file\t{0} {1}\n", number, name);
  return ptx;
}

FailureOr<CodeGenerator::Pending<Binary>>
CodeGenerator::start(ModuleOp module) {
  MLIRContext *context = module.getContext();
  registerBuiltinDialectTranslation(*context);
  registerLLVMDialectTranslation(*context);
  registerNVVMDialectTranslation(*context);

  SymbolTable symbols(module);
  SmallVector<OwningOpRef<ModuleOp>> parts;
  for (auto function :
       llvm::make_early_inc_range(module.getOps<LLVM::LLVMFuncOp>()))
    if (!function.isExternal())
      parts.push_back(isolate(function, symbols));
  if (parts.empty())
    parts.emplace_back(ModuleOp::create(module.getLoc()));

  // The translation takes default alignments from the data layout.
  auto layout = StringAttr::get(
      context,
      createMachine(target)->createDataLayout().getStringRepresentation());
  std::vector<const void *> key;
  SmallVector<Pending<std::string>> files;
  for (OwningOpRef<ModuleOp> &part : parts) {
    (*part)->setAttr(LLVM::LLVMDialect::getTargetTripleAttrName(),
                     StringAttr::get(context, kTriple));
    (*part)->setAttr(LLVM::LLVMDialect::getDataLayoutAttrName(), layout);
    const Pending<std::string> *file = startFunction(*part);
    if (!file)
      return failure();
    key.push_back(file);
    files.push_back(*file);
  }

  // The pool starts tasks in order, so this waits only for some that run.
  auto [entry, isNew] = binaries.try_emplace(key);
  if (isNew)
    entry->second = pool.async([this, files] {
      llvm::Expected<std::string> ptx = join(files);
      if (!ptx)
        return settle<Binary>(ptx.takeError());
      return settle(assemble(std::move(*ptx), target, toolkit));
    });
  return entry->second;
}
