{
  description = "scalelab: a reproducible bare-metal benchmark harness and scalability lab";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-26.05";

  outputs = { nixpkgs, ... }: {
    devShells = nixpkgs.lib.genAttrs [ "x86_64-linux" "aarch64-linux" "aarch64-darwin" ] (system: {
      default = import ./nix/shell.nix { pkgs = nixpkgs.legacyPackages.${system}; };
    });
  };
}
