//===- Plans.cpp - A small plan of each collective ------------------------===//

#include "Plans.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::pkb;

constexpr std::array<SmallGraph, 15> kGraphs{{
    {"AllGather", 3, "2x16xf32", "6x16xf32",
     "%y = pkb.all_gather %x axis 0 : !x -> !y"},
    {"ReduceScatter", 3, "6x16xf32", "2x16xf32",
     "%y = pkb.reduce_scatter %x axis 0 : !x -> !y"},
    {"AllReduce", 3, "4x16xf32", "4x16xf32", "%y = pkb.all_reduce %x : !x"},
    {"AllToAll", 3, "2x48xf32", "6x16xf32",
     "%y = pkb.all_to_all %x split 1 concat 0 : !x -> !y"},
    {"UnevenAllToAll", 2, "4xf32", "5xf32",
     "%y = pkb.all_to_all %x split 0 concat 0 sizes [[1, 3], [0, 2]] "
     ": !x -> !y"},
    {"RaggedAllToAll", 2, "4x16xf32", "8x16xf32",
     "%sizes = pkb.iota axis 0 : tensor<2xi32>"
     "%y, %counts = pkb.ragged_all_to_all %x sizes %sizes "
     ": !x, tensor<2xi32> -> !y"},
    {"Broadcast", 3, "16xf32", "16xf32", "%y = pkb.broadcast %x root 1 : !x"},
    {"Reduce", 3, "16xf32", "16xf32", "%y = pkb.reduce %x root 2 : !x"},
    {"Scatter", 3, "48xf32", "16xf32",
     "%y = pkb.scatter %x axis 0 root 0 : !x -> !y"},
    {"Gather", 3, "16xf32", "48xf32",
     "%y = pkb.gather %x axis 0 root 0 : !x -> !y"},
    {"Permute", 3, "16xf32", "16xf32",
     "%y = pkb.permute %x pairs [[0, 1], [1, 2], [2, 0]] : !x"},
    {"BarrierAndSums", 2, "16xf32", "16xf32",
     "%a = pkb.all_reduce %x : !x pkb.barrier %b = math.exp %a : !x "
     "%c = arith.mulf %b, %x : !x %y = pkb.all_reduce %c : !x"},
    {"GatherAndGemm", 2, "64x64xbf16", "128x64xbf16",
     "%all = pkb.all_gather %x axis 0 : !x -> !y "
     "%y = pkb.gemm %all, %x : !y, !x -> !y"},
    {"GemmAndScatter", 2, "64x64xbf16", "32x64xbf16",
     "%part = pkb.gemm %x, %x : !x, !x -> !x "
     "%y = pkb.reduce_scatter %part axis 0 : !x -> !y"},
    {"GemmAndAllReduce", 2, "64x64xbf16", "64x64xbf16",
     "%e = math.exp %x : !x %part = pkb.gemm %e, %x : !x, !x -> !x "
     "%y = pkb.all_reduce %part : !x"},
}};

ModuleOp SmallPlans::lower() {
  auto [graph, transport] = GetParam();
  std::string text = llvm::formatv(
      "!x = tensor<{0}> !y = tensor<{1}> module attributes {{pkb.world_size = "
      "{2} : i32} {{ func.func @f(%x: !x) -> !y {{ {3} return %y : !y } }",
      graph.x, graph.y, graph.ranks, graph.body);
  return keep(std::move(lowerToTile(parse(text), {}, transport)->module));
}

INSTANTIATE_TEST_SUITE_P(
    Each, SmallPlans,
    testing::Combine(testing::ValuesIn(kGraphs),
                     testing::Values(ArtifactTransport::Peer,
                                     ArtifactTransport::Nccl)),
    [](const testing::TestParamInfo<Plan> &info) {
      return std::string(std::get<0>(info.param).name) +
             EnumNameTransport(std::get<1>(info.param));
    });
