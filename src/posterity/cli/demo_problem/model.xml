<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="drug_metabolism" name="A drug, its metabolite and their clearance">
    <listOfCompartments>
      <compartment id="plasma" size="1" spatialDimensions="3" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="drug" compartment="plasma" initialConcentration="0"
               hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="metabolite" compartment="plasma" initialConcentration="0"
               hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="v_max" value="1" constant="true"/>
      <parameter id="K_m" value="1" constant="true"/>
      <parameter id="k_clear" value="1" constant="true"/>
    </listOfParameters>
    <listOfReactions>
      <reaction id="conversion" reversible="false">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="metabolite" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><divide/>
              <apply><times/><ci>plasma</ci><ci>v_max</ci><ci>drug</ci></apply>
              <apply><plus/><ci>K_m</ci><ci>drug</ci></apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="clearance" reversible="false">
        <listOfReactants>
          <speciesReference species="metabolite" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>plasma</ci><ci>k_clear</ci><ci>metabolite</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
