.PHONY: train-gelsight
train-gelsight: install data/gelsight-synthetic/store.json
	$(VTWM) gelsight fit --data.root data/gelsight-synthetic $(ARGS)

data/gelsight-synthetic/store.json: | install
	$(VTWM) gelsight synthetic --out $(@D)
