// RUN: pkb-opt %s --split-input-file --verify-diagnostics

func.func @long_row(%keys: tensor<4097xi32>) {
  // expected-error @+1 {{expected rows of at most 4096 keys}}
  %order = pkb.argsort %keys : tensor<4097xi32> -> tensor<4097xi32>
  return
}

// -----

func.func @one_run(%keys: tensor<5xi32>) {
  // expected-error @+1 {{expected rows of more than one run}}
  %order = pkb.merge_runs %keys run 5 keep 5 : tensor<5xi32> -> tensor<5xi32>
  return
}

// -----

func.func @keeps_too_many(%keys: tensor<5xi32>) {
  // expected-error @+1 {{expected to keep at most the 4 keys of a pair of runs, but found 5}}
  %order = pkb.merge_runs %keys run 2 keep 5 : tensor<5xi32> -> tensor<5xi32>
  return
}

// -----

func.func @wrong_count(%keys: tensor<5xi32>) {
  // expected-error @+1 {{expected the result type 'tensor<4xi32>'}}
  %order = pkb.merge_runs %keys run 2 keep 3 : tensor<5xi32> -> tensor<5xi32>
  return
}

// -----

func.func @other_rows(%x: tensor<3x4xf32>, %u: tensor<2x5xf32>, %i: tensor<2x5xi32>) {
  // expected-error @+1 {{expected updates that differ from 'tensor<3x4xf32>' only on axis 0}}
  %y = pkb.put_sorted %u into %x[%i] order %i axis 0 : tensor<2x5xf32>, tensor<3x4xf32>, tensor<2x5xi32>
  return
}
